"""The PLY container: named tables of numbers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jaxtyping import Shaped
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from covis.geometry.gaussians import SH_BANDS
from covis.runtime.limits import MAX_GAUSSIANS, require_at_most

Tables = Mapping[str, np.ndarray]
"""A structured array for each element."""

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_LONGEST_HEADER = 1 << 16


def read_tables(path: Path) -> Tables:
    """Counts are checked against the limit and the file's size before any memory is taken."""
    with path.open("rb") as file:
        encoding, layout = _read_header(file)
        tables = {}
        for name, (count, properties) in layout.items():
            require_at_most(count, MAX_GAUSSIANS, f"the Gaussians that {path} claims")
            row = np.dtype(properties)
            least = count * (len(properties) if encoding == "ascii" else row.itemsize)
            if least <= path.stat().st_size - file.tell():
                text = encoding == "ascii" and count > 0
                tables[name] = np.loadtxt(file, row, max_rows=count, ndmin=1) if text else np.fromfile(file, row, count)
            if name not in tables or len(tables[name]) != count:
                raise ValueError(f"it is cut short: its header claims {count:,} rows of {name} data")
        return tables


def _read_header(file: BinaryIO) -> tuple[str, dict[str, tuple[int, list[tuple[str, str]]]]]:
    if file.readline(8).strip() != b"ply":
        raise ValueError("it is not a PLY file")
    encoding, properties, layout = "", list[tuple[str, str]](), {}
    while file.tell() < _LONGEST_HEADER and (line := file.readline(_LONGEST_HEADER)).endswith(b"\n"):
        match line.decode("latin-1").split():
            case ["format", encoding, _] if encoding in _BYTE_ORDERS:
                pass
            case ["element", name, count] if encoding and count.isdecimal():
                properties = []
                layout[name] = int(count), properties
            case ["property", "list", *_] if layout:
                if layout[name][0]:
                    raise ValueError("it holds a mesh, not Gaussians")
                del layout[name]
            case ["property", kind, column] if layout:
                properties.append((column, _BYTE_ORDERS[encoding] + np.dtype(_TYPES.get(kind, kind)).str[1:]))
            case ["end_header"]:
                return encoding, layout
            case [] | ["comment" | "obj_info", *_]:
                pass
            case _:
                raise ValueError(f"its header has the line {line.strip()[:60]!r}")
    raise ValueError("it is cut short: its header has no end")


def write_tables(path: Path, tables: Tables) -> None:
    kinds = {np.dtype(code): kind for kind, code in _TYPES.items()}
    lines = ["ply", "format binary_little_endian 1.0"]
    for name, rows in tables.items():
        lines.append(f"element {name} {len(rows)}")
        lines += [f"property {kinds[rows.dtype[column]]} {column}" for column in column_names(rows)]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode())
        for rows in tables.values():
            rows.tofile(file)


def table(values: Shaped[np.ndarray, "rows columns"], names: Sequence[str]) -> np.ndarray:
    return unstructured_to_structured(values, names=list(names))


def column_names(rows: np.ndarray) -> tuple[str, ...]:
    return rows.dtype.names or ()


def columns(rows: np.ndarray, names: Sequence[str]) -> Shaped[np.ndarray, "rows columns"]:
    if missing := [name for name in names if name not in column_names(rows)]:
        raise ValueError(f"it has no property {missing[0]}, so it does not hold Gaussians")
    return structured_to_unstructured(rows[list(names)]) if names else np.zeros((len(rows), 0))


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def sh_columns(rows: np.ndarray) -> Shaped[np.ndarray, "rows bands 3"]:
    """PLY files store all the red coefficients first."""
    count = sum(name.startswith("f_rest_") for name in column_names(rows))
    if count / 3 not in SH_BANDS:
        raise ValueError(f"its {count} f_rest properties fit no SH degree up to 3")
    return columns(rows, numbered("f_rest", count)).reshape(len(rows), 3, count // 3).mT
