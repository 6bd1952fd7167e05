"""The lanes and routes of `traffic_junction`."""

Cell = tuple[int, int]
Path = list[Cell]


def grid_side(difficulty: str, dim: int) -> int:
    return dim + 1 if difficulty == "easy" else dim


def routes_by_entry(difficulty: str, dim: int) -> list[list[Path]]:
    """For each entry its routes, each the list of cells that a car passes."""
    span = range(grid_side(difficulty, dim))
    if difficulty == "easy":
        return [[[(row, dim // 2) for row in span]], [[(dim // 2, column) for column in span]]]
    lanes: list[Path] = []
    for road in [dim // 2 - 1] if difficulty == "medium" else [dim // 3 - 2, 2 * dim // 3]:
        # Cars keep right: south, north, west, east.
        lanes.append([(row, road) for row in span])
        lanes.append([(row, road + 1) for row in reversed(span)])
        lanes.append([(road, column) for column in reversed(span)])
        lanes.append([(road + 1, column) for column in span])
    return [[_route(entry, leave, lanes) for leave in lanes if not _beside(entry[0], leave[-1])] for entry in lanes]


def _beside(first: Cell, second: Cell) -> bool:
    return abs(first[0] - second[0]) + abs(first[1] - second[1]) == 1


def _turn(path: Path, lane: Path) -> Path | None:
    """Follow `path` until it meets `lane`, then `lane` to its end."""
    for index, cell in enumerate(path):
        if cell in lane:
            return path[:index] + lane[lane.index(cell) :]
    return None


def _route(entry: Path, leave: Path, lanes: list[Path]) -> Path:
    """The route with the fewest turns, the first of them as early as it can be."""
    if direct := _turn(entry, leave):
        return direct
    return next(
        entry[:index] + rest
        for index, cell in enumerate(entry)
        for lane in lanes
        if lane is not entry and cell in lane and (rest := _turn(lane[lane.index(cell) :], leave))
    )
