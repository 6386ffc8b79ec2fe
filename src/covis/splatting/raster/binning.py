"""Which Gaussians each tile draws, nearest first.

Each pair of a Gaussian and a tile has a slot, which is the row that its gradient is written to. A Gaussian's first
slot is its own number, and any others follow the last Gaussian's.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int32, Int64
from numba import int64, uint32

from covis.runtime.kernels import inlined, parallel_kernel, share_of
from covis.runtime.lanes import store
from covis.runtime.wide import WIDTH, load, spread, store_first
from covis.splatting.raster.layout import ACROSS, DISTANCE, DOWN, LEFT, TILE, TOP, Boxes, Screen

Keys = Int64[np.ndarray, " entries"]
"""The depth's bits, which sort as positive floats do, above the slot."""
Owners = Int32[np.ndarray, " slots"]
"""The Gaussian of each slot."""
Counts = Int64[np.ndarray, "workers tiles+1"]
"""For each worker's share of the Gaussians, one number for each tile, and one for the slots past the first."""

DIGITS = 256


class Bins(NamedTuple):
    starts: Int64[np.ndarray, " tiles+1"]
    keys: Keys
    """Those of tile t are keys[starts[t] : starts[t + 1]]."""
    owners: Owners
    shares: Int64[np.ndarray, " workers+1"]
    """Where the further slots of each worker's Gaussians begin."""


def bin_gaussians(boxes: Boxes, height: int, width: int, workers: int) -> Bins:
    """A counting sort by tile. Within a tile, the keys are in the Gaussians' order."""
    across, bits = -(-width // TILE), boxes[DISTANCE].view(np.int32)
    counts = np.zeros((workers, across * -(-height // TILE) + 1), np.int64)
    _distribute(workers, boxes, bits, across, counts, np.empty(0, np.int64), np.empty(0, np.int32))
    starts = np.concatenate([[0], counts[:, :-1].sum(0).cumsum()])
    shares = np.concatenate([[0], counts[:, -1].cumsum()]) + len(bits)
    cursors = counts.cumsum(0) - counts + np.append(starts[:-1], len(bits))
    bins = Bins(starts, np.empty(starts[-1], np.int64), np.empty(shares[-1], np.int32), shares)
    _distribute(workers, boxes, bits, across, cursors, bins.keys, bins.owners)
    return bins


@parallel_kernel
def _distribute(
    worker: int,
    workers: int,
    boxes: Boxes,
    bits: Int32[np.ndarray, " n"],
    across: int,
    cursors: Counts,
    keys: Keys,
    owners: Owners,
) -> None:
    """Advance the cursor of each tile that each box touches, and write the key there if there is room."""
    own, spare = cursors[worker], cursors[worker, -1]
    first, last = share_of(len(bits), worker, workers)
    for number in range(first, last):
        i = uint32(number)
        wide, tile = int64(boxes[ACROSS, i]), int64(boxes[TOP, i]) * across + int64(boxes[LEFT, i])
        count, slot, column = wide * int64(boxes[DOWN, i]), number, 0
        for visited in range(count):
            if len(keys):
                keys[uint32(own[uint32(tile)])], owners[uint32(slot)] = int64(bits[i]) << 32 | slot, number
            own[uint32(tile)] += 1
            wraps = column + 1 == wide
            tile, column, slot = tile + 1 + wraps * (across - wide), 0 if wraps else column + 1, spare + visited
        spare += max(count - 1, 0)
    own[-1] = spare


@inlined
def sort_by_depth(keys: Keys, spare: Keys, counts: Int32[np.ndarray, " digits"]) -> None:
    """A stable radix sort, on as many bytes as the depths differ in."""
    low, high = 2**31, 0
    for entry in range(len(keys)):
        low, high = min(low, keys[entry] >> 32), max(high, keys[entry] >> 32)
    source, target, shift = keys, spare, 0
    while max(high - low, 0) >> shift:
        for digit in range(DIGITS):
            counts[digit] = 0
        for entry in range(len(keys)):
            counts[uint32((source[entry] >> 32) - low >> shift & DIGITS - 1)] += 1
        start = 0
        for digit in range(DIGITS):
            counts[digit], start = start, start + counts[digit]
        for entry in range(len(keys)):
            place = uint32((source[entry] >> 32) - low >> shift & DIGITS - 1)
            target[uint32(counts[place])] = source[entry]
            counts[place] += 1
        source, target, shift = target, source, shift + 8
    for entry in range(len(keys) if shift & 8 else 0):
        keys[entry] = spare[entry]


@parallel_kernel
def add_slots(
    worker: int, workers: int, boxes: Boxes, owners: Owners, shares: Int64[np.ndarray, " workers+1"], d_screen: Screen
) -> None:
    """Add each Gaussian's further slots to its first, in an order that does not depend on the number of workers.

    No tile has written the row of a Gaussian that is not visible, so that becomes zero.
    """
    first, last = share_of(boxes.shape[1], worker, workers)
    for i in range(first, last):
        store_first(d_screen, i * WIDTH, WIDTH * (boxes[ACROSS, uint32(i)] == 0), spread(0))
    for slot in range(shares[worker], shares[worker + 1]):
        at = owners[uint32(slot)] * WIDTH
        store(d_screen, at, load(d_screen, at) + load(d_screen, slot * WIDTH))
