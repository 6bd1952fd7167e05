"""Ending the processes that a user's code started. Run as a script, it does so once its master is gone.

They are found by an environment variable, which they keep even if their parent exits or they call `setsid`.
"""

import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil

MARK = "HETNET_STARTED_BY"
PATIENCE = 1.0  # seconds in which they may release shared memory and the like


def marked(prefix: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.environ().get(MARK, "").startswith(prefix):
                found.append(process)
    return found


def end_families(processes: Iterable[psutil.Process]) -> None:
    members = set(processes)
    for process in list(members):
        with suppress(psutil.Error):
            members.update(process.children(recursive=True))
    for process in members:
        with suppress(psutil.Error):
            process.terminate()
    for process in psutil.wait_procs(members, PATIENCE)[1]:
        with suppress(psutil.Error):
            process.kill()


def main(prefix: str) -> None:
    """Read the pids of unmarked processes from standard input. It closes when the master exits: then end them all."""
    named: list[psutil.Process] = []
    for line in sys.stdin:
        with suppress(psutil.Error):
            named = [process for process in named if process.is_running()]
            named.append(psutil.Process(int(line)))
    end_families([*named, *marked(prefix)])


if __name__ == "__main__":
    main(sys.argv[1])
