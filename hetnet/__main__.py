"""usage: hetnet {train,evaluate,analyze,sweep,report,robustness,export} [--help] ..."""

import importlib
from collections.abc import Sequence

from hetnet.system.commands import run_command
from hetnet_envs.support.errors import refuse_unknown

COMMANDS = ("train", "evaluate", "analyze", "sweep", "report", "robustness", "export")


def dispatch(words: Sequence[str]) -> int:
    if not words or words[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if words else 2
    refuse_unknown(words[:1], COMMANDS, "command")
    return int(importlib.import_module(f"hetnet.{words[0]}").main(words[1:]))


def main() -> None:
    run_command(dispatch)


if __name__ == "__main__":
    main()
