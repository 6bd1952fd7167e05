"""TensorBoard's metrics, sent to Weights & Biases too. Whatever goes wrong there, the training goes on."""

import io
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hetnet.settings.config import Config
from hetnet.storage.board import tagged
from hetnet.storage.files import write_whole
from hetnet.system.errors import BadInputError, warn

STEPS = "progress/env_steps"


def require_wandb() -> None:
    # A folder named wandb, which that library leaves behind, would pass for the package.
    if (spec := find_spec("wandb")) is None or spec.origin is None:
        raise BadInputError("wandb_project needs one more package: pip install wandb")


class WandbMirror:
    def __init__(self, folder: Path, config: Config, earlier_lines: list[dict[str, Any]]) -> None:
        """A resumed run carries on under the same id. One that is mirrored only now starts with its earlier lines."""
        self._run: Any = None
        with self._forgiving():
            import wandb

            is_new = not (id_file := folder / "wandb_id").exists()
            run_id = secrets.token_hex(8) if is_new else id_file.read_text().strip()
            self._run = wandb.init(
                project=config.wandb_project,
                name=folder.name,
                dir=folder,
                id=run_id,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(console="off"),
            )
            write_whole(id_file, run_id.encode())
            self._run.config.update(config.saved(), allow_val_change=True)
            self._run.define_metric("*", step_metric=STEPS)  # its own step cannot go back, as a resume may
            for line in earlier_lines if is_new else ():
                self.add_line(line)

    def add_line(self, line: Mapping[str, Any]) -> None:
        if self._run:
            with self._forgiving():
                self._run.log({tag: value for tag, value in tagged(line).items() if value is not None})

    def add_video(self, gif: bytes, step: int) -> None:
        if self._run:
            with self._forgiving():
                import wandb

                self._run.log({"policy": wandb.Video(io.BytesIO(gif), format="gif"), STEPS: step})

    def close(self) -> None:
        if self._run:
            with self._forgiving():
                self._run.finish()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            warn(f"going on without Weights & Biases: {error}")
