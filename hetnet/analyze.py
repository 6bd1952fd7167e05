"""Find out what a trained team's messages say and what they do, as a web page and as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path

from hetnet.settings.flags import Parser, add_saved_run_flags, take_loading
from hetnet.settings.yaml_files import parse_number
from hetnet.storage.files import write_whole
from hetnet.storage.folder import strict
from hetnet.system.commands import make_out_folder, run_command
from hetnet.system.errors import BadInputError

PAGE, NUMBERS = "index.html", "analysis.json"


def main(words: Sequence[str]) -> int:
    parser = Parser("analyze", __doc__, "%(prog)s RUN_DIR_OR_CHECKPOINT [--out DIR] [--flag value ...]")
    parser.add_argument("run", help="a run folder, which means its newest checkpoint, or a .pt file")
    parser.add_argument("--out", type=Path, default="analysis", metavar="DIR", help="where to write [analysis]")
    parser.add_argument("--episodes", type=parse_number, default=500, metavar="N", help="for each measure [500]")
    parser.add_argument("--seed", type=parse_number, default=0, metavar="N", help="seed of the episodes [0]")
    parser.add_argument(
        "--labels", nargs="*", metavar="NAME", help="the infos to relate messages to [all that are numbers]"
    )
    add_saved_run_flags(parser)
    given = vars(parser.read(words))

    # Only now, since they load torch and Matplotlib.
    import torch

    from hetnet.analysis.measuring import analyze_policy
    from hetnet.analysis.page import render
    from hetnet.evaluation.policy import load_policy

    torch.set_num_threads(1)
    run, out = given.pop("run"), given.pop("out")
    policy, folder = load_policy(run, **take_loading(given)), out.absolute()  # an environment may change the folder
    if (folder / PAGE).exists() and not (folder / NUMBERS).exists():
        raise BadInputError(f"{out / PAGE} is not an earlier analysis, and would be lost; name another --out")
    make_out_folder(folder)
    analysis = analyze_policy(policy, env=given.pop("env_name", None), **given)
    write_whole(folder / NUMBERS, json.dumps(strict(analysis), indent=1).encode())
    write_whole(folder / PAGE, render(analysis, run).encode())
    shuffled = analysis["worth"]["shuffled"]["return"]["value"]
    print(f"An agent's return is {analysis['return']['value']:.3g}, and {shuffled:.3g} with shuffled messages.")
    print(f"Open {out / PAGE}. The numbers are in {out / NUMBERS}")
    return 0


if __name__ == "__main__":
    run_command(main)
