"""Figures in tables, and CSV files in which text stays text."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from covis.consistency.results import SequenceScore
from covis.runtime.files import write_text


@dataclass(frozen=True)
class Cell:
    text: str
    best: bool = False


def figure(value: float | None, digits: int = 4) -> str:
    """A score that rounds to nothing is not shown as perfect."""
    if value is not None and digits > 2 and not round(value, digits):
        return f"<{10**-digits:.{digits}f}"
    return "-" if value is None else f"{value:.{digits}f}"


def printable(text: str) -> str:
    """File names can hold line breaks, terminal commands, and bytes that are not text."""
    return "".join(ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in text)


def pair_rows(sequences: Iterable[SequenceScore]) -> Iterator[dict[str, object]]:
    for s in sequences:
        for pair in s.pairs:
            names = {"first_name": s.frames[pair.first], "second_name": s.frames[pair.second]}
            yield {"sequence": s.name, **pair.to_dict(), **names}


def write_csv(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    for index, row in enumerate(rows):
        if not index:
            writer.writerow(row)
        writer.writerow(map(_inert, row.values()))
    write_text(path, text.getvalue())


def _inert(value: object) -> object:
    """A spreadsheet would run a name such as =1+1 as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
