"""Write a trained team as a folder from which each agent runs by itself, with only NumPy and ONNX Runtime."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from textwrap import shorten

from hetnet.settings.flags import Parser
from hetnet.settings.groups import ChannelSettings
from hetnet.settings.saved_run_flags import add_saved_run_flags, take_loading
from hetnet.system.commands import run_command
from hetnet.system.errors import BadInputError

PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def main(words: Sequence[str]) -> int:
    parser = Parser("export", __doc__, "%(prog)s RUN_DIR_OR_CHECKPOINT --out DIR [--flag value ...]")
    parser.add_argument("run", help="a run folder, which means its newest checkpoint, or a .pt file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")
    add_saved_run_flags(parser)
    given = vars(parser.read(words))
    if not all(map(find_spec, PACKAGES)):
        raise BadInputError(f"exporting needs more packages: pip install {' '.join(PACKAGES)}")

    # Only now, since they load torch.
    from hetnet.deployment.exporting import export
    from hetnet.deployment.manifest import SplitPolicy
    from hetnet.evaluation.episodes import team_under
    from hetnet.evaluation.policy import load_policy

    out, env = given.pop("out"), given.pop("env_name", None)
    folder = out.expanduser().absolute()  # an environment may change the current folder
    channel = {name: given.pop(name) for name in ChannelSettings.model_fields if name in given}
    policy = load_policy(given.pop("run"), **take_loading(given), **channel)
    team = team_under(policy, env, given) if env or given else policy.team
    split = SplitPolicy(policy, team)
    print(f"Exporting {split.team} and checking the result, which takes some seconds for each class", flush=True)
    manifest, team = export(split, folder), split.team
    print(f"Exported {team} as policy {manifest['policy']:08x} to {out}. Its agents act as the torch policy does.")
    print(f"Agents: {shorten(', '.join(team.agents), 400, placeholder=' ...')}")
    return 0


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
