"""Write a trained team as a folder from which each agent runs by itself, on NumPy and ONNX Runtime, or in C."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from hetnet.evaluation.intervals import describe_infos, describe_intervals
from hetnet.runs.terminal import describe, describe_verdicts
from hetnet.settings.flags import Parser, add_saved_run_flags, take_loading
from hetnet.settings.groups import ChannelSettings
from hetnet.settings.yaml_files import parse_number
from hetnet.system.commands import run_command
from hetnet.system.errors import BadInputError

if TYPE_CHECKING:
    from hetnet.deployment.manifest import SplitPolicy

PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def main(words: Sequence[str]) -> int:
    parser = Parser("export", __doc__, "%(prog)s RUN_DIR_OR_CHECKPOINT --out DIR [--flag value ...]")
    parser.add_argument("run", help="a run folder, which means its newest checkpoint, or a .pt file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")
    parser.add_argument(
        "--episodes", type=parse_number, metavar="N", help="to score the files on; 0 for none [as many as fit in 20 s]"
    )
    parser.add_argument("--greedy", action="store_true", help="score agents that call act(greedy=True)")
    parser.add_argument("--target", choices=("onnx", "c"), default="onnx", help="c is for microcontrollers [onnx]")
    parser.add_argument(
        "--weight_bits", type=int, choices=(32, 8), default=32, help="of each weight, with --target c [32]"
    )
    add_saved_run_flags(parser)
    given = vars(parser.read(words))
    episodes, greedy = given.pop("episodes"), given.pop("greedy")
    if episodes is not None and (type(episodes) is not int or episodes < 0):
        raise BadInputError(f"episodes is {episodes!r}, but must be a whole number, at least 0")
    target, eight_bits = given.pop("target"), given.pop("weight_bits") == 8
    if eight_bits and target != "c":
        raise BadInputError("weight_bits is for --target c")
    if not all(map(find_spec, PACKAGES)):
        raise BadInputError(f"exporting needs more packages: pip install {' '.join(PACKAGES)}")

    # Only now, since they load torch.
    import torch

    from hetnet.deployment.exporting import export
    from hetnet.deployment.manifest import SplitPolicy
    from hetnet.deployment.scoring import agents_of, score_agents
    from hetnet.evaluation.episodes import team_under
    from hetnet.evaluation.policy import load_policy

    torch.set_num_threads(1)
    out, env = given.pop("out"), given.pop("env_name", None)
    folder = out.expanduser().absolute()  # an environment may change the current folder
    channel = {name: given.pop(name) for name in ChannelSettings.model_fields if name in given}
    policy = load_policy(given.pop("run"), **take_loading(given), **channel)
    team = team_under(policy, env, given) if env or given else policy.team
    split = SplitPolicy(policy, team)
    print(f"Exporting {split.team} and checking the result, which takes some seconds for each class", flush=True)
    team, agents = split.team, list[Any]()
    manifest, agents = _export_c(split, folder, eight_bits) if target == "c" else (export(split, folder), agents)
    rounded = ", with its weights rounded" * eight_bits
    print(
        f"Exported {team} as policy {manifest['policy']:08x} to {out}. Its agents act as the torch policy "
        f"does{rounded}."
    )
    print(f"Agents: {shorten(', '.join(team.agents), 400, placeholder=' ...')}", flush=True)
    if carried := manifest.get("action_filter"):
        print(f"They apply {carried['name']} to each action, so a robot needs the packages that its module imports.")
    if policy.wrapper_statistics:
        print("The environment normalizes what agents observe. Do the same with wrapper_statistics in manifest.json.")
    if episodes != 0:
        greedy |= any("exploration" not in kind["arrays"] for kind in manifest["classes"])
        try:
            summary = score_agents(agents or agents_of(folder, split), split, env, given, episodes, greedy)
        except BadInputError as error:  # the files serve without the environment
            print(f"The exported agents have not been scored: {error}")
        else:
            played = f"{summary['episodes']} fresh episodes{' of greedy play' if greedy else ''}"
            print(f"Score of the exported agents over {played}: {describe(summary)}")
            for detail in filter(
                None, (describe_intervals(summary), describe_infos(summary), *describe_verdicts(summary))
            ):
                print(f"  {detail}")
    return 0


def _export_c(split: "SplitPolicy", folder: Path, eight_bits: bool) -> tuple[dict[str, Any], list[Any]]:
    """The manifest, and the compiled agents."""
    from hetnet.deployment.to_c.compiled import CompiledAgent
    from hetnet.deployment.to_c.exporting import export_c

    library, footprints = export_c(split, folder, eight_bits)
    for number, (kind, (flash, ram, operations)) in enumerate(zip(split.team.classes, footprints, strict=True)):
        sizes = f"about {flash / 1024:,.0f} KB of flash, {ram / 1024:,.1f} KB of RAM"
        print(f"Class {number}, {kind.name}: {sizes}, and {operations:,} operations a step")
    return library.manifest, [CompiledAgent(library, name) for name in split.team.agents]


if __name__ == "__main__":
    run_command(main)
