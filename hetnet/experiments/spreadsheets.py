"""CSV files in which users' text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hetnet.experiments.grid import as_text
from hetnet.storage.files import write_whole


def _cell(value: Any) -> Any:
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    text = as_text(value)
    # A spreadsheet would run this as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], first_columns: Sequence[str] = ()) -> None:
    columns = list(dict.fromkeys([*first_columns, *(name for row in rows for name in row)]))
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
    write_whole(path, content.getvalue().encode())
