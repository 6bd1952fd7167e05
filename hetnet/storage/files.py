"""Writing a file whole or not at all."""

import os
from pathlib import Path

PARTIAL = ".partial"


def write_whole(path: Path, content: bytes | memoryview, partial_name: str | None = None) -> None:
    """A crash or a full disk leaves what was at `path` as it was."""
    partial = path.with_name(f".{partial_name or path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
