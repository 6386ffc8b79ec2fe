"""Which Gaussians each tile draws, nearest first."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int16, Int32, Int64
from numba import float32, prange

from covis.runtime.kernels import inlined, kernel, parallel_kernel
from covis.splatting.raster.layout import (
    CONIC_XX,
    CONIC_XY,
    CONIC_YY,
    DEPTH,
    MIN_ALPHA,
    OPACITY,
    TILE_HEIGHT,
    TILE_WIDTH,
    U,
    V,
)

Boxes = Int16[np.ndarray, "n 4"]
Order = Int32[np.ndarray, " n"]
_HIDDEN = np.iinfo(np.int64).max


class Bins(NamedTuple):
    boxes: Boxes
    """Left, right, top and bottom of the pixels that a Gaussian can reach; right and bottom are exclusive."""
    starts: Int64[np.ndarray, " tiles+1"]
    entries: Int32[np.ndarray, " entries"]
    """The Gaussians of tile t are entries[starts[t] : starts[t + 1]]."""


def bin_gaussians(screen: Float32[np.ndarray, "n columns"], height: int, width: int) -> Bins:
    boxes, keys = np.empty((len(screen), 4), np.int16), np.empty(len(screen), np.int64)
    _bound(screen, screen.view(np.int32), height, width, boxes, keys)
    keys.sort()
    order = keys[: np.searchsorted(keys, _HIDDEN)].astype(np.int32)
    return Bins(
        boxes, *_distribute(boxes.take(order, axis=0), order, -(-height // TILE_HEIGHT), -(-width // TILE_WIDTH))
    )


@inlined
def reach_of(opacity: float) -> float:
    """The squared Mahalanobis distance at which a Gaussian's alpha falls below the threshold."""
    return float32(2) * math.log(opacity * np.float32(1 / MIN_ALPHA))


@inlined
def _span(centre: float, radius: float, size: int) -> tuple[int, int]:
    low, high = min(max(centre - radius - 0.5, 0.0), size), min(max(centre + radius + 0.5, 0.0), size)
    return size - int(size - low), int(high)


@parallel_kernel
def _bound(
    screen: Float32[np.ndarray, "n columns"],
    bits: Int32[np.ndarray, "n columns"],
    height: int,
    width: int,
    boxes: Boxes,
    keys: Int64[np.ndarray, " n"],
) -> None:
    """A key is the depth's bits, which sort as positive floats do, above the Gaussian's number."""
    for i in prange(len(screen)):
        left = right = top = bottom = 0
        a, b, c = np.float64(screen[i, CONIC_XX]), np.float64(screen[i, CONIC_XY]), np.float64(screen[i, CONIC_YY])
        if screen[i, OPACITY] >= MIN_ALPHA and math.isfinite(screen[i, U] + screen[i, V] + a + b + c):
            reach = reach_of(screen[i, OPACITY]) / max(a * c - b * b, 1e-60)
            left, right = _span(screen[i, U], math.sqrt(abs(reach * c)), width)
            top, bottom = _span(screen[i, V], math.sqrt(abs(reach * a)), height)
        boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3] = left, right, top, bottom
        keys[i] = np.int64(bits[i, DEPTH]) << 32 | np.int64(i) if left < right and top < bottom else _HIDDEN


@inlined
def _visit(boxes: Boxes, order: Order, columns: int, cursors: Int64[np.ndarray, " tiles"], entries: Order) -> None:
    """Advance the cursor of each tile that each box touches, and write the Gaussian there if there is room."""
    for i in range(len(order)):
        left, right = np.uint16(boxes[i, 0]) // TILE_WIDTH, np.uint16(boxes[i, 1] - 1) // TILE_WIDTH
        top, bottom = np.uint16(boxes[i, 2]) // TILE_HEIGHT, np.uint16(boxes[i, 3] - 1) // TILE_HEIGHT
        row, column = top, left
        while row <= bottom:
            tile = np.uint64(row * columns + column)
            if len(entries):
                entries[np.uint64(cursors[tile])] = order[i]
            cursors[tile] += 1
            wraps = column == right
            row, column = row + wraps, left if wraps else column + 1


@kernel
def _distribute(boxes: Boxes, order: Order, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort by tile."""
    starts = np.zeros(rows * columns + 2, np.int64)
    _visit(boxes, order, columns, starts[2:], order[:0])
    for tile in range(1, len(starts)):
        starts[tile] += starts[tile - 1]
    entries = np.empty(starts[-1], np.int32)
    _visit(boxes, order, columns, starts[1:], entries)
    return starts[:-1], entries
