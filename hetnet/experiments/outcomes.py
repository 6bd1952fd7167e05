"""The two small files through which a sweep and one of its trials talk."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from hetnet.storage.files import write_whole

SETTINGS = "trial.yaml"  # the settings that the trial is to run
OUTCOME = "result.json"  # status, slot, device, seconds, and the evaluation or the cause of failure
LOG = "log.txt"


def is_trial(folder: Path) -> bool:
    return (folder / OUTCOME).exists()


def read_outcome(folder: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads((folder / OUTCOME).read_bytes()))
    return {"status": "waiting"}


def update_outcome(folder: Path, **fields: Any) -> dict[str, Any]:
    outcome = read_outcome(folder) | fields
    write_whole(folder / OUTCOME, json.dumps(outcome, indent=1).encode())
    return outcome
