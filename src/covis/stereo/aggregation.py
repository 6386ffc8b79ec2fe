"""Semi-global aggregation (Hirschmüller 2008) of a cost volume. One lane is one plane."""

import numpy as np
from jaxtyping import Float32

from covis.geometry.arrays import Plane
from covis.runtime.kernels import inlined, kernel
from covis.runtime.lanes import WIDTH, counting_from, least, load, minimum, shift_down, shift_up, spread, store, where
from covis.stereo.costs import Volume

# (rows back, columns back) to the previous pixel of each path. The second pass mirrors them.
_PATHS = ((0, 1), (1, 0), (1, 1), (1, -1))
_NEVER = 1e30
_EDGE = 0.04  # The step in grey that halves the penalty for a jump in depth.


@inlined
def _extend(
    volume: Volume,
    at: int,
    history: np.ndarray,
    before: int,
    now: int,
    floor: float,
    step: float,
    jump: float,
    sums: np.ndarray,
) -> float:
    """Continue one path by one pixel, add it to `sums`, and return its lowest cost."""
    planes = volume.shape[2]
    below, middle, lowest = spread(_NEVER), load(history, before), spread(_NEVER)
    for plane in range(0, planes, WIDTH):
        above = load(history, before + plane + WIDTH) if plane + WIDTH < planes else spread(_NEVER)
        beside = minimum(shift_up(below, middle), shift_down(middle, above)) + step
        cost = load(volume, at + plane) + (minimum(minimum(middle, beside), floor + jump) - floor)
        store(history, now + plane, cost)
        store(sums, plane, load(sums, plane) + cost)
        below, middle, lowest = middle, above, minimum(lowest, cost)
    return least(lowest)


@inlined
def _winner(sums: Float32[np.ndarray, " planes"]) -> tuple[int, float]:
    """The cheapest plane, and the offset of the minimum from it."""
    lowest, winners = spread(_NEVER), spread(0)
    for plane in range(0, len(sums), WIDTH):
        cost = load(sums, plane)
        winners, lowest = where(cost < lowest, counting_from(plane), winners), minimum(cost, lowest)
    winner = min(int(least(where(lowest > least(lowest), _NEVER, winners))), len(sums) - 1)
    if winner == 0 or winner == len(sums) - 1:
        return winner, 0.0
    left, right = sums[winner - 1] - sums[winner], sums[winner + 1] - sums[winner]
    return winner, 0.5 * (left - right) / (left + right + 1e-9)


@kernel
def aggregate(
    volume: Volume, grey: Plane, paths: int, step: float, jump: float, first_pass: Volume
) -> tuple[Plane, Plane]:
    """Each pixel's plane, as a fraction, and its own cost there. `paths` is 4 or 8; `first_pass` is scratch space."""
    height, width, planes = volume.shape
    chosen, costs = np.empty((height, width), np.float32), np.empty((height, width), np.float32)
    sums = np.empty(planes, np.float32)
    for sign in (1, -1):
        history = np.zeros((paths // 2, 2, width + 2, planes), np.float32)
        floors = np.zeros(paths // 2 * 2 * (width + 2), np.float32)
        for row in range(height):
            y = row if sign > 0 else height - 1 - row
            for column in range(width):
                x = column if sign > 0 else width - 1 - column
                at = (y * width + x) * planes
                for plane in range(0, planes, WIDTH):
                    store(sums, plane, spread(0) if sign > 0 else load(first_pass, at + plane))
                for path in range(paths // 2):
                    up, back = _PATHS[path]
                    previous = grey[min(max(y - sign * up, 0), height - 1), min(max(x - sign * back, 0), width - 1)]
                    penalty = step + jump * _EDGE / (_EDGE + abs(grey[y, x] - previous))
                    before = (2 * path + ((row - up) & 1)) * (width + 2) + column + 1 - back
                    now = (2 * path + (row & 1)) * (width + 2) + column + 1
                    floors[now] = _extend(
                        volume, at, history, before * planes, now * planes, floors[before], step, penalty, sums
                    )
                if sign > 0:
                    for plane in range(0, planes, WIDTH):
                        store(first_pass, at + plane, load(sums, plane))
                else:
                    winner, offset = _winner(sums)
                    chosen[y, x], costs[y, x] = winner + offset, volume[y, x, winner]
    return chosen, costs
