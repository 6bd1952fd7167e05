"""An agent from an exported folder, on ONNX Runtime."""

import json
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from hetnet.deployment.onboard.agent import Arrays, BaseAgent
from hetnet.deployment.onboard.filtering import load_filter

FORMAT, FORMAT_VERSION = "hetnet-agents", 1
MANIFEST = "manifest.json"


class Agent(BaseAgent):
    """Binary messages and gates are sampled, as in training and evaluation. `noisy=False` takes the likeliest."""

    def __init__(self, folder: str | Path, name: str, noisy: bool = True, seed: int | None = None) -> None:
        manifest = json.loads(Path(folder, MANIFEST).read_bytes())
        if (manifest.get("format"), manifest.get("format_version")) != (FORMAT, FORMAT_VERSION):
            raise ValueError(f"{Path(folder, MANIFEST)} is not in a format that this hetnet_agent.py reads")

        def open_stages(kind: int, arrays: Arrays) -> list[Callable[[], None]]:
            return [_open_stage(Path(folder), stage, arrays) for stage in manifest["classes"][kind]["stages"]]

        described = manifest.get("action_filter")
        super().__init__(manifest, name, open_stages, noisy, seed, described and load_filter(Path(folder), described))


def _open_stage(folder: Path, stage: Mapping[str, Any], arrays: Arrays) -> Callable[[], None]:
    model = (folder / stage["file"]).read_bytes()
    if zlib.crc32(model) != stage["crc32"]:
        raise ValueError(f"{folder / stage['file']} is damaged, or is from another export than its manifest")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()  # on the arrays' own memory
    for bind, names in [(binding.bind_input, stage["inputs"]), (binding.bind_output, stage["outputs"])]:
        for name in names:
            bind(name, "cpu", 0, arrays[name].dtype.type, arrays[name].shape, arrays[name].ctypes.data)
    return partial(session.run_with_iobinding, binding)
