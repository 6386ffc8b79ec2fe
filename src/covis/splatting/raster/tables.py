"""The tensors of `Gaussians` as the kernels read them, sixteen Gaussians at a time."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from covis.runtime.kernels import inlined
from covis.runtime.lanes import Lanes
from covis.runtime.vectors import Vector
from covis.runtime.wide import load_first, load_spaced, prefetch, store_first

Table = Float32[np.ndarray, "columns n"] | Float32[np.ndarray, "n columns"]
Tables = tuple[Table, ...]
"""The tensors in order, each with its trailing axes flattened. Those stored by column are several times as quick to
read, so training keeps them so, and gradients are always written so."""
AHEAD = 48
"""Rows that are fetched before they are needed: there are more columns than a processor follows by itself."""


class Rows(NamedTuple):
    first: int
    remaining: int
    """The Gaussians from the first to the end of the table."""
    by_column: bool


@inlined
def load_column(table: Table, rows: Rows, column: int) -> Lanes:
    if rows.by_column:
        prefetch(table, column * table.shape[1] + rows.first + AHEAD)
        return load_first(table, column * table.shape[1] + rows.first, rows.remaining)
    return load_spaced(table, rows.first * table.shape[1] + column, rows.remaining, table.shape[1])


@inlined
def store_column(table: Table, rows: Rows, column: int, values: Lanes) -> None:
    prefetch(table, column * table.shape[1] + rows.first + AHEAD)
    store_first(table, column * table.shape[1] + rows.first, rows.remaining, values)


@inlined
def load_vector(table: Table, rows: Rows, column: int) -> Vector:
    return load_column(table, rows, column), load_column(table, rows, column + 1), load_column(table, rows, column + 2)


@inlined
def store_vector(table: Table, rows: Rows, column: int, values: Vector) -> None:
    for part in range(3):
        store_column(table, rows, column + part, values[part])
