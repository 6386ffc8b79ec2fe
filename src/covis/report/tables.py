"""Figures in tables, and CSV files in which text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from covis.runtime.files import write_text


def figure(value: float | None, digits: int = 4) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_inert, row.values()) for row in rows)
    write_text(path, text.getvalue())


def _inert(value: object) -> object:
    """A spreadsheet would run a name such as =1+1 as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
