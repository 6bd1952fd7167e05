"""Checkpoint files: plain data and tensors, written whole, and read without running any code."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.settings.config import Config
from hetnet.storage.experiment import Experiment, Source
from hetnet.storage.files import write_whole
from hetnet.storage.plain_data import from_plain, to_plain
from hetnet.storage.upgrade import upgrade_checkpoint
from hetnet.system.errors import BadInputError, warn
from hetnet_envs.team import Team

FORMAT = "hetnet-checkpoint"
FORMAT_VERSION = 3
BEST = "best.pt"


class DamagedCheckpoint(BadInputError):
    """Unlike one from a newer format, it can never be read, so an older one may stand in for it."""


class Checkpoint(NamedTuple):
    settings: dict[str, Any]
    team: Team
    weights: dict[str, Tensor]
    training: dict[str, Any]  # the strategy's state_dict
    progress: dict[str, Any]  # epochs, seconds, counters, the callbacks' states, and the run's `given` and `source`
    algo_has_head: bool  # the actor ends in the algorithm's own heads, so acting needs its class

    def config(self, **changes: Any) -> Config:
        return Config.from_saved(self.settings | changes, self.progress.get("given", ()))

    def experiment(self, present: Source, reset_options: Mapping[str, Any] | None = None) -> Experiment:
        """Formats 1 and 2 have no hash of the user's code, so the `present` one stands in."""
        return Experiment.of(self.config(), Source(*self.progress.get("source", present)), reset_options)

    @property
    def options(self) -> dict[str, Any]:
        """The environment's reset options, as callbacks had set them."""
        return dict(self.training.get("options", {}))

    @property
    def scalars(self) -> dict[str, float]:
        """The named scalars that the policy was last trained with. Formats 1 and 2 had only the progress."""
        progress = min(1.0, self.training["steps"] / self.settings["total_steps"])
        return {"progress": progress, **self.progress.get("scalars", {})}

    @property
    def wrapper_statistics(self) -> list[Any]:
        """The running moments of the environment's own normalizing wrappers."""
        return list(self.progress.get("wrapper_statistics", ()))


def checkpoint_folder(run_dir: Path) -> Path:
    return run_dir / "checkpoints"


def numbered_path(run_dir: Path, steps: int) -> Path:
    return checkpoint_folder(run_dir) / f"step_{steps:016d}.pt"


def numbered_checkpoints(run_dir: Path) -> list[Path]:
    """Newest first. A file of any other name is the user's, and is never pruned."""
    files = checkpoint_folder(run_dir).glob("step_*.pt")
    return sorted((path for path in files if re.fullmatch(r"step_[0-9]{16}", path.stem)), reverse=True)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    content = io.BytesIO()
    fields = to_plain(checkpoint._asdict() | {"team": checkpoint.team.to_data()}, "the checkpoint")
    torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **fields}, content)
    path.parent.mkdir(exist_ok=True)
    write_whole(path, content.getbuffer())


def save_numbered(run_dir: Path, checkpoint: Checkpoint, keep: int) -> None:
    """Write a checkpoint, and only then delete all but the newest `keep`."""
    newest = numbered_path(run_dir, checkpoint.training["steps"])
    write_checkpoint(newest, checkpoint)
    for old in [path for path in numbered_checkpoints(run_dir) if path <= newest][keep:]:
        old.unlink()


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        file = path.open("rb")
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file:
            # torch does not verify the archive's checksums, and would try any other file as a bare pickle.
            if zipfile.ZipFile(file).testzip():
                raise ValueError("a checksum is wrong")
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        if not isinstance(content, dict) or content["format"] != FORMAT:
            raise ValueError("another format")
        if (version := content["format_version"]) <= FORMAT_VERSION:
            content = upgrade_checkpoint(from_plain(content))
            settings = {name: value for name, value in content["settings"].items() if name in Config.model_fields}
            # A file must not grant itself trust_code, and its sizes are already resolved.
            settings |= {"trust_code": False, "batch_size": None, "num_epochs": None}
            content |= {"settings": settings, "team": Team.from_data(content["team"])}
            return Checkpoint(**{name: content[name] for name in Checkpoint._fields})
    except Exception as error:  # a damaged file can fail in any way
        raise DamagedCheckpoint(f"{path} is damaged, or is not a hetnet checkpoint") from error
    raise BadInputError(
        f"{path} has format version {version}, but this hetnet reads up to {FORMAT_VERSION}; upgrade hetnet"
    )


def newest_checkpoint(run_dir: Path, set_aside: bool = False) -> Checkpoint | None:
    """The newest numbered one that is intact, or else the furthest of the others, such as the best.

    With `set_aside`, damaged newer ones are renamed so that they are not tried again.
    """
    numbered, damaged = numbered_checkpoints(run_dir), []

    def intact(paths: Iterable[Path]) -> Iterator[tuple[Path, Checkpoint]]:
        for path in paths:
            try:
                yield path, read_checkpoint(path)
            except DamagedCheckpoint:
                damaged.append(path)

    others = intact(sorted(set(checkpoint_folder(run_dir).glob("*.pt")).difference(numbered)))
    found = next(intact(numbered), None) or max(others, key=lambda pair: pair[1].training["steps"], default=None)
    if found is None:
        if damaged:
            raise DamagedCheckpoint(f"every checkpoint in {checkpoint_folder(run_dir)} is damaged")
        return None
    path, checkpoint = found
    for bad in damaged:
        warn(f"{bad} is damaged; falling back to {path.name}")
        if set_aside and bad in numbered:
            bad.rename(bad.with_suffix(".damaged"))
    if not numbered:
        warn(f"{run_dir} has no numbered checkpoint; taking {path.name}")
    return checkpoint


def find_checkpoint(source: str | Path, best: bool = False) -> Checkpoint:
    """A checkpoint file, or a run folder's newest or best."""
    path = Path(source).expanduser()
    if not path.is_dir():
        return read_checkpoint(path)
    if best and numbered_checkpoints(path) and not (checkpoint_folder(path) / BEST).exists():
        raise BadInputError(f"{path} has no best checkpoint, since no epoch had the metric that best_metric names")
    checkpoint = read_checkpoint(checkpoint_folder(path) / BEST) if best else newest_checkpoint(path)
    if checkpoint is None:
        raise BadInputError(f"{path} holds no checkpoint; give a run folder or a .pt file")
    return checkpoint
