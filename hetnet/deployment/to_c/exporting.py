"""Writing a policy as a folder of C source."""

import json
import tempfile
import zlib
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from hetnet.deployment.exporting import onnx_files, python_agents, require_room, write_files
from hetnet.deployment.manifest import SplitPolicy
from hetnet.deployment.onboard.exported import MANIFEST
from hetnet.deployment.to_c.compiled import Library
from hetnet.deployment.to_c.operators import Graph
from hetnet.deployment.to_c.vectors import write_vectors
from hetnet.deployment.to_c.writing import ClassCode, networks, team_constants
from hetnet.layers.normalizer import Normalizer
from hetnet.system.commands import make_out_folder
from hetnet.system.errors import BadInputError, TrainingError

FORMAT, HEADER = "hetnet-agents-c", "hetnet_agent.h"
# Rough bytes on a Cortex-M4 with gcc -Os, from `benchmarks/c_agents.py emulate`: the agent with libm, and each loop.
FIXED_CODE, STATEMENT_CODE = 10_000, 45
WIDEST_RATIO = 1e5  # of an observation's mean to its deviation, which float32 can still normalize


class Footprint(NamedTuple):
    """Of an agent of one class."""

    flash: int  # bytes, of which the code's are an estimate
    ram: int
    operations: int  # arithmetic ones in a step


def export_c(policy: SplitPolicy, folder: Path, eight_bits: bool) -> tuple[Library, list[Footprint]]:
    """Nothing is written until the code has been built here, and has passed its test vectors."""
    _require_portable(policy)
    fixed = {path.name: path.read_bytes() for path in files(__package__).joinpath("csrc").iterdir()}
    require_room(folder, FORMAT, [*fixed, "networks.c", "vectors.c"])
    contents, manifest = onnx_files(policy)
    classes = []
    for number, kind in enumerate(manifest["classes"]):
        graphs = [Graph(onnx.load_from_string(contents[stage["file"]])) for stage in kind["stages"]]
        for graph, stage in zip(graphs, kind["stages"], strict=True) if eight_bits else ():
            graph.round_weights()  # so that the test vectors are of the same weights
            contents[stage["file"]] = graph.model.SerializeToString()
            stage["crc32"] = zlib.crc32(contents[stage["file"]])
        classes.append(ClassCode(number, kind, graphs, eight_bits))
    agents = python_agents(contents | {MANIFEST: json.dumps(manifest).encode()}, policy.team.agents)
    described: dict[str, Any] = manifest | {
        "format": FORMAT,
        "weight_bits": 8 if eight_bits else 32,
        "sends": agents[0].rounds,
    }
    described["classes"] = [{key: kind[key] for key in kind if key != "stages"} for kind in manifest["classes"]]
    written = fixed | {
        HEADER: fixed[HEADER].replace(b"// TEAM", team_constants(manifest, classes).encode()),
        "networks.c": networks(manifest, classes).encode(),
        "vectors.c": write_vectors(policy.team, agents, manifest["max_age"]).encode(),
        MANIFEST: json.dumps(described, indent=1).encode(),
    }
    with tempfile.TemporaryDirectory() as scratch:
        write_files(written, Path(scratch))
        library = Library(Path(scratch))
    if library.calls.check():
        raise TrainingError("the C code does not act as the Python agents do, so nothing was written")
    make_out_folder(folder)
    write_files(written, folder)
    return library, [_footprint(kind, library) for kind in classes]


def _footprint(kind: ClassCode, library: Library) -> Footprint:
    constants = sum(values.nbytes for values in kind.source.constants.values())
    flash = constants + FIXED_CODE + STATEMENT_CODE * kind.source.statements
    return Footprint(flash, library.calls.hetnet_agent_size(), kind.source.operations)


def _require_portable(policy: SplitPolicy) -> None:
    config, normalizers = policy.config, [part for part in policy.actor.modules() if isinstance(part, Normalizer)]
    lacking = {
        "comm_neighbors or comm_offsets": config.sparse,
        "an action filter; write it in your own C, and pass --action_filter none": config.action_filter,
        "a run of format 1 or 2 whose agents are told who is in range": config.oracle_links,
        "an observation whose changes are too small for float32": any(
            (part.mean.abs() > WIDEST_RATIO * part.deviation).any() for part in normalizers
        ),
    }
    for what in (what for what, is_used in lacking.items() if is_used):
        raise BadInputError(f"the C export does not cover {what}")
