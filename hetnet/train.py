"""Train a team. Each setting is also a YAML key and a keyword of hetnet.Config; flags win over --config."""

from collections.abc import Sequence

import hetnet
from hetnet.distributed.launching import fork_server
from hetnet.settings.flags import training_parser
from hetnet.system.commands import run_command


def main(words: Sequence[str]) -> int:
    config = hetnet.Config(**vars(training_parser(__doc__).read(words)))
    if config.nprocesses > 1 and not config.resume:
        fork_server()  # it imports torch while this process does
    hetnet.fit(config)
    return 0


if __name__ == "__main__":
    run_command(main)
