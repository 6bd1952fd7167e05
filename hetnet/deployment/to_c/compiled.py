"""An exported C folder, built for this machine, with agents that Python can call as it does its own."""

import ctypes
import json
import os
import shlex
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hetnet.deployment.onboard.exported import MANIFEST
from hetnet.deployment.onboard.spaces import allowed_options, build_action, choices, flatten
from hetnet.system.errors import BadInputError, TrainingError

SOURCES = ("agent.c", "mailbox.c", "networks.c", "packets.c")
COUNTS = ("accepted", "damaged", "foreign", "own", "not_finite", "stale", "repeated", "bad_readings")
OK, ABSENT, NEW_LIFE, WAITING = 0, 1, 2, 4  # as in hetnet_agent.h


class Library:
    """It also has the test vectors, which `check` plays."""

    def __init__(self, folder: Path) -> None:
        self.manifest, compiler = json.loads((folder / MANIFEST).read_bytes()), shlex.split(os.environ.get("CC", "cc"))
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "agent.so")
            words = ["-std=c99", "-O1", "-shared", "-fPIC", "-Dmain=check", *SOURCES, "check.c", "vectors.c", "-lm"]
            try:
                built = subprocess.run([*compiler, *words, "-o", path], cwd=folder, capture_output=True, text=True)
            except OSError as error:
                raise BadInputError(
                    f"the C code must be checked, which needs a compiler: {error}; name one in CC"
                ) from None
            if built.returncode:
                raise TrainingError(f"the C code does not compile:\n{built.stderr[-2000:]}")
            self.calls = ctypes.CDLL(str(path))
        self.calls.hetnet_agent_size.restype = self.calls.hetnet_send.restype = ctypes.c_size_t
        self.calls.hetnet_distribution.restype = ctypes.POINTER(ctypes.c_float)


class CompiledAgent:
    """It has the methods of `BaseAgent`."""

    def __init__(self, library: Library, name: str, noisy: bool = True, seed: int = 0) -> None:
        manifest, self.calls, self.name = library.manifest, library.calls, name
        slot = [agent["name"] for agent in manifest["agents"]].index(name)
        self._kind, self.rounds = manifest["classes"][manifest["agents"][slot]["class"]], manifest["sends"]
        self._sizes = {key: int(np.prod(self._kind["arrays"][key][1])) for key in ("action", "distribution")}
        self.state = ctypes.create_string_buffer(self.calls.hetnet_agent_size())
        self._packet = ctypes.create_string_buffer(2**20)
        self.calls.hetnet_init(self.state, slot, seed, noisy)

    @property
    def counts(self) -> Counter[str]:
        return +Counter(dict(zip(COUNTS, np.frombuffer(self.state.raw, np.uint32, len(COUNTS)).tolist(), strict=True)))

    @property
    def distribution(self) -> Any:
        return np.array(self.calls.hetnet_distribution(self.state)[: self._sizes["distribution"]], np.float32)

    def reset(self) -> None:
        self.calls.hetnet_reset(self.state)

    def observe(self, observation: Any, info: Mapping[str, Any] | None = None) -> None:
        info = info or {}
        flags = (
            ABSENT * (not info.get("active", True))
            | NEW_LIFE * bool(info.get("new_life"))
            | WAITING * (not info.get("turn", True))
        )
        flat = mask = None
        if observation is not None and not flags & ABSENT:
            holder = observation if isinstance(observation, dict) and "action_mask" in observation else info
            flat = flatten(self._kind["observation_space"], observation).astype(np.float32).tobytes()
            mask = bytes(map(bool, allowed_options(self._kind["action_space"], holder.get("action_mask"))))
        self.calls.hetnet_observe(self.state, flat, mask, flags)

    def send(self) -> bytes:
        return ctypes.string_at(self._packet, self.calls.hetnet_send(self.state, self._packet))

    def receive(self, packets: Iterable[bytes]) -> None:
        for packet in filter(None, packets):
            self.calls.hetnet_receive(self.state, packet, ctypes.c_size_t(len(packet)))

    def act(self, greedy: bool = False) -> Any:
        action, space = (ctypes.c_float * self._sizes["action"])(), self._kind["action_space"]
        if self.calls.hetnet_act(self.state, action, greedy) != OK:
            return None
        return build_action(space, iter(action), iter(action[len(choices(space)) :]))
