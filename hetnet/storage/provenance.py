"""What a run was made with: `source.json` has hashes and versions, and `source/` a copy of the user's modules."""

import json
import platform
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from hetnet.settings.config import Config
from hetnet.settings.plugins import LISTED, users_own
from hetnet.settings.scenario import RANDOM, SELF_PLAY, is_script
from hetnet.storage.experiment import Source
from hetnet.storage.files import write_whole
from hetnet.storage.user_modules import UserModules
from hetnet.system.errors import BadInputError
from hetnet_envs.tasks import TASKS

RECORD, COPIES = "source.json", "source"
_PACKAGES = ("hetnet", "torch", "numpy", "gymnasium", "pettingzoo", "mpe2", "vmas", "lbforaging", "rware")


class Provenance:
    """`objects` are the factory, classes, callbacks and scripts that were given as such, by their settings."""

    def __init__(self, config: Config, objects: Mapping[str, Any] | None = None) -> None:
        self.task, self.learner = UserModules(), UserModules()
        self._add_environment(config.env_name)
        for player in config.fixed_opponents.values():
            if player != RANDOM:
                add = _add_name if is_script(player) else _add_run
                add(self.task, player)
        for setting in users_own(config):
            for name in getattr(config, setting) if setting in LISTED else [getattr(config, setting)]:
                _add_name(self.learner, name)
        for player in sorted({*config.partners} - {RANDOM, SELF_PLAY}):
            (_add_name if is_script(player) else _add_run)(self.learner, player)
        if config.load:
            _add_run(self.learner, config.load)
        for name in filter(None, (config.action_filter, config.imitate)):
            if is_script(name):
                _add_name(self.learner, name)
            elif Path(name).is_file():
                self.learner.add_bytes(Path(name).read_bytes())
        for setting, things in (objects or {}).items():
            modules = self.task if setting in ("env_name", "opponents") else self.learner
            for thing in things if isinstance(things, list | tuple) else [things]:
                if thing is not None and not isinstance(thing, str):
                    modules.add_object(thing)
        self.source = Source(self.task.digest(), self.learner.digest())

    def _add_environment(self, name: str) -> None:
        from hetnet_envs.registry import names_code  # late, since a report only reads records and loads no torch

        if (path := name.removeprefix("vmas/")).endswith(".py"):
            self.task.add_file(Path(path).expanduser())
        elif names_code(name):
            _add_name(self.task, path)
        elif spec := sys.modules["gymnasium"].registry.get(name):  # perhaps an id that the user has registered
            if isinstance(spec.entry_point, str):
                self.task.add_module(spec.entry_point.partition(":")[0])
            else:
                self.task.add_object(spec.entry_point)
        elif name.isidentifier() and name not in TASKS:
            self.task.add_module(name, named=True)

    @property
    def files(self) -> dict[str, bytes]:
        return self.task.files | self.learner.files

    def write(self, run_dir: Path) -> None:
        """Each version of the modules gets a folder of its own, so a resume after an edit loses none."""
        scripts = {path.name: path.read_bytes() for path in (self.task.script, self.learner.script) if path}
        folder = Path(COPIES, "_".join(filter(None, self.source)))
        for name, content in (files := scripts | self.files).items():
            (run_dir / folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(run_dir / folder / name, content)
        versions = {"python": platform.python_version()}
        for package in (*_PACKAGES, *sorted(self.task.installed | self.learner.installed)):
            with suppress(PackageNotFoundError):
                versions[package] = version(package)
        record = {
            **self.source._asdict(),
            "copies": folder.as_posix() if files else None,
            "sha256": self.task.hashes() | self.learner.hashes(),
            "versions": versions,
        }
        write_whole(run_dir / RECORD, json.dumps(record, indent=1).encode())


def read_source(run_dir: Path) -> Source | None:
    """None for a run of format 1 or 2."""
    with suppress(FileNotFoundError, ValueError, KeyError):
        record = json.loads((run_dir / RECORD).read_bytes())
        return Source(record["task"], record["learner"])
    return None


def _add_name(modules: UserModules, name: str) -> None:
    module, _, attribute = name.partition(":")
    modules.add_module(module, named=True)
    if module == "__main__" and attribute.isidentifier():
        modules.add_object(getattr(sys.modules[module], attribute, None))


def _add_run(modules: UserModules, name: str) -> None:
    """Another run is hashed by its weights, since its folder may have been trained further."""
    from hetnet.storage.checkpoints import find_checkpoint

    with suppress(BadInputError):  # in a sweep, it may be a trial that has yet to run
        weights = find_checkpoint(name).weights.values()
        modules.add_bytes(b"".join(weight.double().numpy().tobytes() for weight in weights))
