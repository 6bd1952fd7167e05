"""Pictures of the built-in tasks. A task lists what is where; this file decides how it looks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont


class Marker(NamedTuple):
    row: float
    column: float
    kind: str  # a key of STYLES
    label: str = ""
    vision: int = -1


class Scene(NamedTuple):
    dim: int
    agents: Sequence[Marker | None]  # None for an empty slot
    tiles: Sequence[Marker]
    legend: Sequence[str] = ()  # kinds to explain even when none is in sight
    ruled: bool = True
    columns: int | None = None  # where there are fewer than `dim`


class Style(NamedTuple):
    colour: str
    shape: str
    letter: str


# Colours from Okabe and Ito's palette, which colour-blind viewers can tell apart.
STYLES = {
    "perception": Style("#0072B2", "circle", "P"),
    "action": Style("#009E73", "square", "A"),
    "prey": Style("#E69F00", "star", "*"),
    "fire": Style("#F08A4B", "tile", "^"),
    "doused": Style("#BFDDEE", "tile", "~"),
    "road": Style("#D9D9D9", "tile", "-"),
    "car": Style("#0072B2", "circle", "C"),
    "braking": Style("#E69F00", "square", "B"),
    "crash": Style("#C1121F", "circle", "X"),
    "agent": Style("#0072B2", "circle", "o"),
    "speaker": Style("#009E73", "square", "S"),
    "listener": Style("#0072B2", "circle", "L"),
    "landmark": Style("#999999", "star", "+"),
    "scout": Style("#0072B2", "circle", "S"),
    "medic": Style("#009E73", "square", "M"),
    "target": Style("#E69F00", "star", "*"),
    "goal": Style("#E69F00", "star", "*"),
    "food": Style("#D55E00", "square", "f"),
    "robot": Style("#0072B2", "circle", "R"),
    "loaded": Style("#009E73", "square", "L"),
    "shelf": Style("#D9D9D9", "tile", "s"),
    "request": Style("#F08A4B", "tile", "r"),
}
LINK_COLOUR = "#8E3B8E"
OVERSAMPLE = 2  # Pillow does not smooth edges, so draw large and shrink
SIDE, MARGIN, FOOTER = 960, 24, 64
LARGEST_DRAWN, CLOSE_UP = 32, 24  # cells along a side: a larger map gets an overview, and a close-up of its middle
Point = tuple[float, float]


def to_text(scene: Scene) -> str:
    rows = [[""] * (scene.columns or scene.dim) for _ in range(scene.dim)]
    for marker in (*scene.tiles, *filter(None, scene.agents)):
        row, column = round(marker.row), round(marker.column)
        rows[row][column] = rows[row][column].strip("-") + STYLES[marker.kind].letter
    width = max(2, *(len(cell) for row in rows for cell in row))
    return "\n".join(" ".join((cell or ".").ljust(width) for cell in row).rstrip() for row in rows)


def paint(scene: Scene, step: int, links: Sequence[Sequence[int]]) -> NDArray[np.uint8]:
    """An RGB picture of the scene, with an arrow for each (receiver, sender) link."""
    if scene.dim <= LARGEST_DRAWN:
        return _detailed(scene, step, links)
    corner = (scene.dim - CLOSE_UP) // 2

    def shifted(marker: Marker | None) -> Marker | None:
        inside = marker and all(corner <= at < corner + CLOSE_UP for at in marker[:2])
        return marker._replace(row=marker.row - corner, column=marker.column - corner) if marker and inside else None

    kinds = dict.fromkeys(
        marker.kind for marker in (*filter(None, scene.agents), *scene.tiles) if marker.kind != "road"
    )
    tiles = list(filter(None, map(shifted, scene.tiles)))
    middle = Scene(CLOSE_UP, list(map(shifted, scene.agents)), tiles, [*scene.legend, *kinds], scene.ruled)
    close_up = _detailed(middle, step, links)
    return np.hstack([_overview(scene, links, corner, len(close_up)), close_up])


def _overview(scene: Scene, links: Sequence[Sequence[int]], corner: int, height: int) -> NDArray[np.uint8]:
    """Dots and thin lines, with a frame around the close-up."""
    image = Image.new("RGB", (SIDE + 2 * MARGIN, height * OVERSAMPLE), "white")
    canvas, cell = ImageDraw.Draw(image, "RGBA"), SIDE / scene.dim
    centres = [agent and _centre(agent, cell) for agent in scene.agents]
    for ends in {tuple(sorted(link)) for link in links}:
        canvas.line([point for end in ends if (point := centres[end])], LINK_COLOUR + "70", 2)
    for marker in (*scene.tiles, *filter(None, scene.agents)):
        colour, shape, _ = STYLES[marker.kind]
        box = _box(_centre(marker, cell), cell / 2 if shape == "tile" else max(0.4 * cell, min(4, cell)))
        canvas.rectangle(box, colour) if shape in ("tile", "square") else canvas.ellipse(box, colour)
    canvas.rectangle([MARGIN, MARGIN, MARGIN + SIDE, MARGIN + SIDE], None, "#BBBBBB", 2)
    canvas.rectangle(
        [MARGIN + at * cell for at in (corner, corner, corner + CLOSE_UP, corner + CLOSE_UP)], None, "black", 4
    )
    caption = (
        f"{scene.dim} x {scene.dim} cells, {sum(map(bool, scene.agents)):,} agents; the frame is enlarged on the right"
    )
    canvas.text((MARGIN, SIDE + 1.5 * MARGIN + FOOTER / 2), caption, "#222222", ImageFont.load_default(28), "lm")
    return np.array(image.reduce(OVERSAMPLE))


def _detailed(scene: Scene, step: int, links: Sequence[Sequence[int]]) -> NDArray[np.uint8]:
    image = Image.new("RGB", (SIDE + 2 * MARGIN, SIDE + 2 * MARGIN + FOOTER), "white")
    canvas = ImageDraw.Draw(image, "RGBA")
    cell = SIDE / scene.dim
    _board(canvas, scene, cell)
    spots = _spots(scene.agents, cell)
    for receiver, sender in links:
        if receiver in spots and sender in spots:
            _arrow(canvas, spots[sender], spots[receiver], width=3 if len(links) > 20 else 5)
    for index, agent in enumerate(scene.agents):
        if agent:
            centre, radius = spots[index]
            _shape(canvas, agent.kind, centre, radius)
            canvas.text(centre, agent.label, "white", ImageFont.load_default(max(radius, 1)), "mm")
    _footer(canvas, scene, step, bool(links))
    return np.array(image.reduce(OVERSAMPLE))


def _centre(marker: Marker, cell: float) -> Point:
    return MARGIN + (marker.column + 0.5) * cell, MARGIN + (marker.row + 0.5) * cell


def _box(centre: Point, radius: float) -> list[float]:
    return [centre[0] - radius, centre[1] - radius, centre[0] + radius, centre[1] + radius]


def _board(canvas: ImageDraw.ImageDraw, scene: Scene, cell: float) -> None:
    for tile in scene.tiles:
        _shape(canvas, tile.kind, _centre(tile, cell), cell / 2)
        if tile.label:
            canvas.text(_centre(tile, cell), tile.label, "white", ImageFont.load_default(0.4 * cell), "mm")
    columns = scene.columns or scene.dim
    for line in range(0, scene.dim + 1, 1 if scene.ruled else scene.dim):
        at = MARGIN + line * cell
        if line <= columns:
            canvas.line([at, MARGIN, at, MARGIN + SIDE], "#BBBBBB", 2)
        canvas.line([MARGIN, at, MARGIN + columns * cell, at], "#BBBBBB", 2)
    for agent in scene.agents:
        if agent and agent.vision >= 0:
            view = np.clip(_box(_centre(agent, cell), (agent.vision + 0.5) * cell), MARGIN, MARGIN + SIDE).tolist()
            colour = ImageColor.getrgb(STYLES[agent.kind].colour)
            canvas.rectangle(view, (*colour, 24), (*colour, 150), 3)


def _spots(agents: Sequence[Marker | None], cell: float) -> dict[int, tuple[Point, float]]:
    """Each agent's centre and radius. Agents that share a cell stand in a ring inside it."""
    crowds: dict[Point, list[int]] = {}
    for index, agent in enumerate(agents):
        if agent:
            crowds.setdefault(_centre(agent, cell), []).append(index)
    spots = {}
    for (x, y), crowd in crowds.items():
        ring, radius = (0.0, 0.3 if cell > 100 else 0.4) if len(crowd) == 1 else (0.28, 0.19)
        for place, index in enumerate(crowd):
            angle = 2 * math.pi * place / len(crowd)
            spots[index] = (x + ring * cell * math.cos(angle), y + ring * cell * math.sin(angle)), radius * cell
    return spots


def _shape(canvas: ImageDraw.ImageDraw, kind: str, centre: Point, radius: float) -> None:
    colour, shape, _ = STYLES[kind]
    if shape == "tile":
        canvas.rectangle(_box(centre, radius), colour)
    elif shape == "star":
        rays = [(math.pi * tip / 5, radius * (0.42 if tip % 2 else 0.92)) for tip in range(10)]
        canvas.polygon(
            [(centre[0] + r * math.sin(angle), centre[1] - r * math.cos(angle)) for angle, r in rays], colour
        )
    elif shape == "square":
        canvas.rounded_rectangle(_box(centre, radius * 0.92), radius / 4, colour, "white", 2)
    else:
        canvas.ellipse(_box(centre, radius), colour, "white", 2)


def _arrow(canvas: ImageDraw.ImageDraw, sender: tuple[Point, float], receiver: tuple[Point, float], width: int) -> None:
    start, end = complex(*sender[0]), complex(*receiver[0])
    if abs(end - start) <= sender[1] + receiver[1] + 4 * width:
        return
    along = (end - start) / abs(end - start)
    aside = along * 2j * width  # so that the two directions of a link lie side by side
    start, end = start + along * sender[1] + aside, end - along * receiver[1] + aside
    neck = end - along * 4 * width
    canvas.line([start.real, start.imag, neck.real, neck.imag], LINK_COLOUR + "B0", width)
    canvas.polygon([(point.real, point.imag) for point in (end, neck + aside, neck - aside)], LINK_COLOUR)


def _footer(canvas: ImageDraw.ImageDraw, scene: Scene, step: int, linked: bool) -> None:
    font = ImageFont.load_default(28)
    x, y = float(MARGIN), SIDE + 1.5 * MARGIN + FOOTER / 2
    shown = [marker.kind for marker in (*filter(None, scene.agents), *scene.tiles) if marker.kind != "road"]
    for kind in dict.fromkeys([*scene.legend, *shown]):
        _shape(canvas, kind, (x + 16, y), 16)
        canvas.text((x + 40, y), kind, "#222222", font, "lm")
        x += 64 + font.getlength(kind)
    if linked:
        _arrow(canvas, ((x, y - 10), 0), ((x + 44, y - 10), 0), 5)
        canvas.text((x + 52, y), "link", "#222222", font, "lm")
    canvas.text((MARGIN + SIDE, y), f"step {step}", "#222222", font, "rm")
