"""The cost volume of a plane sweep. One lane is one plane."""

import numpy as np
from jaxtyping import Float32

from covis.geometry.arrays import Plane
from covis.matching.texture import WINDOW, Quads
from covis.runtime.kernels import inlined, kernel
from covis.runtime.lanes import (
    WIDTH,
    absolute,
    counting_from,
    floor,
    gather_quads,
    load,
    maximum,
    minimum,
    spread,
    sqrt,
    store,
    where,
)

Volume = Float32[np.ndarray, "height width planes"]

NOISE = (1.5 / 255) ** 2
"""Added to variances and covariances, so that flat matches flat."""
UNSEEN = 0.45
"""The cost of landing outside the other frame: worse than a match, better than a mismatch."""
_WORST = 0.9
_RADIUS = WINDOW // 2
_COLOUR_RANGE = 0.25


@inlined
def _sample_row(
    colours: Quads,
    grey: Quads,
    other: Quads,
    mapping: np.ndarray,
    base: Plane,
    offsets: object,
    y: int,
    line: np.ndarray,
    extra: np.ndarray,
    colour_weight: float,
) -> None:
    """The other view's grey for one row, and the part of the cost that needs no window (negative if unseen)."""
    height, width = grey.shape[:2]
    for x in range(base.shape[1]):
        parallax = offsets + base[y, x]
        px, py = np.float32(x + 0.5), np.float32(y + 0.5)
        w = mapping[2, 0] * px + mapping[2, 1] * py + mapping[2, 2] + parallax * mapping[2, 3]
        inverse = 1 / maximum(w, 1e-20)
        u = (mapping[0, 0] * px + mapping[0, 1] * py + mapping[0, 2] + parallax * mapping[0, 3]) * inverse
        v = (mapping[1, 0] * px + mapping[1, 1] * py + mapping[1, 2] + parallax * mapping[1, 3]) * inverse
        seen = (w > 0) & (minimum(u, v) >= 0) & (u < width) & (v < height)
        u, v = minimum(maximum(u - 0.5, 0), width - 1), minimum(maximum(v - 0.5, 0), height - 1)
        column, row = floor(u), floor(v)
        u, v = u - column, v - row
        value, by_x, by_y, by_both = gather_quads(grey, row * width + column)
        store(line, (x + _RADIUS) * WIDTH, value + u * by_x + v * (by_y + u * by_both))
        cost = spread(0)
        if colour_weight:
            red, green, blue, _ = gather_quads(other, floor(row + v + 0.5) * width + floor(column + u + 0.5))
            distance = absolute(red - colours[y, x, 0]) + absolute(green - colours[y, x, 1])
            cost = colour_weight * minimum((distance + absolute(blue - colours[y, x, 2])) * (1 / _COLOUR_RANGE), 1)
        store(extra, (y % WINDOW * base.shape[1] + x) * WIDTH, where(seen, cost, -1))


@kernel
def add_costs(
    padded: Plane,
    mean: Plane,
    variance: Plane,
    colours: Quads,
    other_grey: Quads,
    other_colours: Quads,
    mapping: Float32[np.ndarray, "3 4"],
    base: Plane,
    first_plane: int,
    step: float,
    colour_weight: float,
    first_view: bool,
    best: Float32[np.ndarray, "height width 2 lanes"],
) -> None:
    """1 − ZNCC, plus a colour difference, against one view for the planes base + (first_plane + lane)·step.

    `padded` is the reference's grey with its edge columns repeated; `mean` and `variance` are over its windows.
    `other_grey` holds bilinear coefficients, and `mapping` is [H | e′]. `best` keeps the two lowest costs so far.
    """
    height, width = base.shape
    offsets = counting_from(first_plane) * step
    line = np.empty((width + 2 * _RADIUS, WIDTH), np.float32)
    sums = np.empty((WINDOW, width, 3, WIDTH), np.float32)
    extra = np.empty((WINDOW, width, WIDTH), np.float32)
    for y in range(-_RADIUS, height + _RADIUS):
        row = min(max(y, 0), height - 1)
        _sample_row(colours, other_grey, other_colours, mapping, base, offsets, row, line, extra, colour_weight)
        for x in range(_RADIUS):
            store(line, x * WIDTH, load(line, _RADIUS * WIDTH))
            store(line, (width + _RADIUS + x) * WIDTH, load(line, (width + _RADIUS - 1) * WIDTH))
        slot, done = (y + _RADIUS) % WINDOW * width, y - _RADIUS
        for x in range(width):
            plain = square = product = spread(0)
            for tap in range(WINDOW):
                value = load(line, (x + tap) * WIDTH)
                plain, square, product = (
                    plain + value,
                    square + value * value,
                    product + value * padded[row, np.uint64(x + tap)],
                )
            at = (slot + x) * 3 * WIDTH
            store(sums, at, plain)
            store(sums, at + WIDTH, square)
            store(sums, at + 2 * WIDTH, product)
        if done < 0:
            continue
        for x in range(width):
            plain = square = product = spread(0)
            for tap in range(WINDOW):
                at = (tap * width + x) * 3 * WIDTH
                plain, square = plain + load(sums, at), square + load(sums, at + WIDTH)
                product += load(sums, at + 2 * WIDTH)
            plain *= 1 / WINDOW**2
            spread_there = maximum(square * (1 / WINDOW**2) - plain * plain, 0) + NOISE
            shared = product * (1 / WINDOW**2) - plain * mean[done, x] + NOISE
            cost = minimum(1 - shared / sqrt(spread_there * (variance[done, x] + NOISE)), _WORST)
            colour_cost = load(extra, (done % WINDOW * width + x) * WIDTH)
            cost = where(colour_cost < 0, UNSEEN, cost * (1 - colour_weight) + colour_cost)
            at = (done * width + x) * 2 * WIDTH
            lowest, second = (spread(9), spread(9)) if first_view else (load(best, at), load(best, at + WIDTH))
            store(best, at, minimum(lowest, cost))
            store(best, at + WIDTH, minimum(second, maximum(lowest, cost)))


@kernel
def store_costs(
    best: Float32[np.ndarray, "height width 2 lanes"], second_share: float, first_plane: int, volume: Volume
) -> None:
    height, width, planes = volume.shape
    for pixel in range(height * width):
        lowest, second = load(best, pixel * 2 * WIDTH), load(best, (pixel * 2 + 1) * WIDTH)
        store(volume, pixel * planes + first_plane, lowest + second_share * (second - lowest))
