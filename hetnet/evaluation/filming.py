"""Episodes as a GIF."""

import io
import math
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from hetnet.evaluation.episodes import EvalStep, open_evaluation, play_episodes
from hetnet.evaluation.policy import Policy
from hetnet_envs.adapters.adapter import Adapter
from hetnet_envs.interface import TeamEnv
from hetnet_envs.registry import Factory
from hetnet_envs.tasks.task import Task
from hetnet_envs.wrappers.wrapper import layers

FRAME_MS, ENDING_MS, OUTSIDE_FPS, MOST_FPS = 450, 1200, 20, 50  # browsers slow a faster GIF down
MAX_FRAMES = 1000


class _Full(Exception):
    """There is no room for another frame."""


def film(
    policy: Policy,
    episodes: int,
    env: Factory | str | None,
    changes: dict[str, Any],
    seed: int,
    greedy: bool = False,
    max_frames: int = MAX_FRAMES,
    max_side: int | None = None,
) -> bytes:
    """The GIF's bytes. An outside environment that can render, but was not asked to, is made again with a mode."""
    frames: list[Image.Image] = []
    durations: list[int] = []

    def add(picture: np.ndarray, milliseconds: int) -> None:
        image = Image.fromarray(picture)
        image = image.reduce(math.ceil(max(image.size) / max_side)) if max_side else image
        frames.append(image.quantize(method=Image.Quantize.FASTOCTREE))
        durations.append(milliseconds)

    def add_ending() -> None:
        if isinstance(world, Task) and 0 < len(frames) < max_frames:
            add(world.render_before_restart(), ENDING_MS)

    def watch(now: EvalStep) -> None:
        if now.step == 0:
            add_ending()
        if len(frames) >= max_frames:
            raise _Full
        links = None if isinstance(world, Adapter) or not now.decision else now.decision.record.traffic.table(0)
        add(world.render(links if links is None or isinstance(world, Task) else links.to_dense()), _frame_ms(world))

    def add_outside_ending() -> None:
        with suppress(Exception):  # many draw their living agents, and fail with none
            add(world.render(), ENDING_MS)

    env_args = changes.get("env_args", {})
    with open_evaluation(policy, episodes, env, changes, max_envs=1) as setup, suppress(_Full):
        world = layers(setup.env)[-1]
        asked = env_args.get("render_mode") == "rgb_array"
        if asked or not (isinstance(world, Adapter) and world.can_draw and not world.draws):
            if isinstance(world, Adapter):
                world.on_ending = add_outside_ending
            play_episodes(setup._replace(watch=watch), episodes, seed, greedy)
            add_ending()
    if not frames:
        changes = changes | {"env_args": env_args | {"render_mode": "rgb_array"}}
        return film(policy, episodes, env, changes, seed, greedy, max_frames, max_side)
    content = io.BytesIO()
    frames[0].save(content, "GIF", save_all=True, append_images=frames[1:max_frames], duration=durations, loop=0)
    return content.getvalue()


def _frame_ms(world: TeamEnv) -> int:
    if isinstance(world, Task):
        return FRAME_MS
    declared = world.metadata.get("render_fps") if isinstance(world, Adapter) else None
    return round(1000 / min(declared or OUTSIDE_FPS, MOST_FPS))
