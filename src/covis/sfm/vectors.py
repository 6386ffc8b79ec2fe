"""What the kernels of camera recovery add to `runtime.vectors`, for plain numbers."""

import math

import numpy as np

from covis.runtime.kernels import inlined
from covis.runtime.vectors import inner, scale

Triple = tuple[float, float, float]


@inlined
def row(array: np.ndarray, index: int) -> Triple:
    return array[index, 0], array[index, 1], array[index, 2]


@inlined
def put(array: np.ndarray, index: int, vector: Triple) -> None:
    array[index, 0], array[index, 1], array[index, 2] = vector


@inlined
def plus(a: Triple, factor: float, b: Triple) -> Triple:
    """`a + factor * b`."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inlined
def normalised(a: Triple) -> Triple:
    return scale(1 / math.sqrt(inner(a, a) + 1e-300), a)


@inlined
def matrix_row(matrices: np.ndarray, index: int, line: int) -> Triple:
    return matrices[index, line, 0], matrices[index, line, 1], matrices[index, line, 2]
