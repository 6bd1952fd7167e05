"""What the four commands share: turning errors into one line and an exit status."""

import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from hetnet.system.errors import BadInputError, TrainingError
from hetnet_envs.support.errors import EnvironmentFault


def run_command(main: Callable[[Sequence[str]], int], words: Sequence[str]) -> NoReturn:
    try:
        sys.exit(main(words))
    except BadInputError as error:
        print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(2)
    except (TrainingError, EnvironmentFault) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
