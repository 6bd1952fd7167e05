"""Writing a policy as ONNX files, a manifest and `hetnet_agent.py`."""

import ast
import json
import logging
import runpy
import tempfile
import warnings
import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch

from hetnet import ops
from hetnet.deployment.comparing import agents_to_check, require_agreement
from hetnet.deployment.manifest import SplitPolicy
from hetnet.deployment.onboard.exported import FORMAT, FORMAT_VERSION, MANIFEST
from hetnet.deployment.onboard.filtering import FILTER_FOLDER
from hetnet.deployment.stages import Stage
from hetnet.storage.files import write_whole
from hetnet.storage.user_modules import UserModules
from hetnet.system.commands import make_out_folder
from hetnet.system.errors import BadInputError

OPSET = 18
RUNTIME = "hetnet_agent.py"
ONBOARD = (
    "spaces",
    "packets",
    "mailbox",
    "nearest",
    "filtering",
    "agent",
    "exported",
)  # each after those that it imports
TITLE = '''"""One agent of an exported hetnet team. It needs NumPy and ONNX Runtime.

agent = Agent(FOLDER, NAME)
agent.reset()                      # at the start of an episode
agent.observe(observation, info)   # then, on each step:
for _ in range(agent.rounds):
    radio.broadcast(agent.send())
    agent.receive(radio.heard())
action = agent.act()

With a delay, also pass on what has come in just before send(). With none, heard() must wait for this round's packets.
"""
'''


def export(policy: SplitPolicy, folder: Path) -> dict[str, Any]:
    """Returns the manifest. Nothing is written until the files have been checked against the torch policy."""
    require_room(folder, FORMAT, [RUNTIME])
    contents, manifest = onnx_files(policy)
    make_out_folder(folder)
    write_files(contents, folder)
    return manifest


def onnx_files(policy: SplitPolicy) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The checked contents of the folder by name, and the manifest as it is written there."""
    manifest: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION} | policy.manifest()
    contents = {RUNTIME: runtime_source().encode()}
    if name := policy.config.action_filter:
        modules = _modules_of_filter(name)
        contents |= {f"{FILTER_FOLDER}/{file}": content for file, content in modules.files.items()}
        manifest["action_filter"] = {"name": name, "files": sorted(modules.files)}
    for kind, (step, described) in enumerate(zip(policy.steps, manifest["classes"], strict=True)):
        described["stages"] = []
        for index, stage in enumerate(step.stages):
            name = f"class{kind}_stage{index}.onnx"
            contents[name], inputs = to_onnx(stage)
            entry = {"file": name, "crc32": zlib.crc32(contents[name]), "inputs": inputs, "outputs": stage.outputs}
            described["stages"].append(entry)
    # JSON has no infinity, so a Box's missing bounds become the text "Infinity" and "-Infinity".
    contents[MANIFEST] = json.dumps(json.loads(json.dumps(manifest), parse_constant=str), indent=1).encode()
    require_agreement(policy, python_agents(contents, agents_to_check(policy)))
    return contents, json.loads(contents[MANIFEST])


def python_agents(contents: dict[str, bytes], names: Sequence[str]) -> list[Any]:
    """Agents with no noise, as a folder of these files would give them."""
    with tempfile.TemporaryDirectory() as scratch:
        write_files(contents, Path(scratch))
        agent_class = runpy.run_path(str(Path(scratch, RUNTIME)))["Agent"]
        return [agent_class(scratch, name, noisy=False) for name in names]


def write_files(contents: dict[str, bytes], folder: Path) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_whole(folder / name, content)


def _modules_of_filter(name: str) -> UserModules:
    """The filter's module, with the user's own modules that it imports."""
    if name.startswith("__main__:") or "<" in name:
        raise BadInputError(
            f"the action filter {name} was made in a script, so the export cannot carry it; put it in a module, and "
            "name it with --action_filter module:function"
        )
    modules = UserModules()
    modules.add_module(name.partition(":")[0])
    return modules


def to_onnx(stage: Stage) -> tuple[bytes, list[str]]:
    """The file, and the inputs that it turns out to need."""
    examples = tuple(example.clone() for example in stage.examples.values())
    options: dict[str, Any] = {"input_names": list(stage.examples), "output_names": stage.outputs, "verbose": False}
    logging.disable(logging.WARNING)  # the exporter warns of its own internals, and of packages that are not needed
    try:
        with ops.using(ops.OFF), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(stage.eval(), examples, **options, opset_version=OPSET, dynamo=True)
    except torch.onnx.OnnxExporterError as error:
        method, cause = type(stage.actor.method).__name__, str(error.__cause__ or error).strip().splitlines()[0]
        raise BadInputError(f"the policy of {method} cannot be written as ONNX: {cause}") from error
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    graph = program.model.graph
    for unused in [value for value in graph.inputs if not value.uses() and not value.is_graph_output()]:
        graph.inputs.remove(unused)
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the machine that exported
    return program.model_proto.SerializeToString(), [str(value.name) for value in graph.inputs]


def require_room(folder: Path, format: str, names: Sequence[str]) -> None:
    """An earlier export is replaced, and any other file is left alone."""
    if folder.exists() and not folder.is_dir():
        raise BadInputError(f"out is {folder}, but must be a folder")
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((folder / MANIFEST).read_bytes())["format"] == format:
            return
    for name in (MANIFEST, *names):
        if (folder / name).exists():
            raise BadInputError(f"out is {folder}, which holds a {name} that is not an export's; name another folder")


def runtime_source() -> str:
    """The text of `hetnet_agent.py`: the modules of `onboard`, joined into one."""
    imports, bodies = dict[str, None](), []
    for name in ONBOARD:
        source = files("hetnet.deployment.onboard").joinpath(f"{name}.py").read_text()
        module = ast.parse(source)
        lines = [node for node in module.body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= dict.fromkeys(text for text in map(ast.unparse, lines) if not text.startswith("from hetnet"))
        body = "\n".join(source.splitlines()[lines[-1].end_lineno :])
        bodies.append(f"# ---- {ast.get_docstring(module)}\n\n{body.strip()}\n")
    return "\n".join([TITLE, *sorted(imports), "\n", "\n\n".join(bodies)])
