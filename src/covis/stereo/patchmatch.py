"""One pass of PatchMatch (Bleyer et al. 2011) over a view's slanted planes. One lane is one pixel of a row.

Each pixel tries its neighbours' planes and small changes to its own, and keeps the cheapest. A plane's cost is taken
from the two other views that it suits best, so a pixel may be hidden in the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from jaxtyping import Float, Float32, Int

from covis.geometry.arrays import Plane
from covis.geometry.epipolar import PlaneParallax
from covis.matching.prepared import PreparedFrame
from covis.matching.texture import Texture
from covis.runtime.kernels import inlined, kernel
from covis.runtime.lanes import (
    Lanes,
    absolute,
    any_lane,
    exp2,
    floor,
    gather_quads,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from covis.runtime.wide import WIDTH, counting_from, load, spread
from covis.stereo.planes import Planes

Layers = Float32[np.ndarray, "5 padded_height padded_width"]
Table = Float32[np.ndarray, "pixels 4"]
Offsets = Float32[np.ndarray, "taps 2"]
Weights = Float32[np.ndarray, "taps 2 lanes"]
Window = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]
"""1 / the sum of its weights, its mean and variance, and the red, green and blue at its centre."""
Candidate = tuple[Lanes, Lanes, Lanes]
"""ρ and its two slopes."""


class Trial(IntEnum):
    """Where a candidate comes from. The first four take the cheapest plane in one direction."""

    LEFT, RIGHT, UP, DOWN = range(4)
    KEEP, GUESS, AVERAGE, NUDGE, SHIFT, TILT, ANY_DEPTH, ANY_PLANE = range(4, 12)


# The first four, in Trial's order, are also the directions of propagation. All hold a plane to its surroundings.
_RING = (-1, 0), (1, 0), (0, -1), (0, 1), (-3, -3), (3, 3), (3, -3), (-3, 3)
_WINDOW = [(x, y) for y in range(-2, 3) for x in range(-2, 3) if abs(x * y) < 4]  # 5×5 without the corners.
_OFFSETS = np.array([*_WINDOW, *_RING], np.float32)
_REACHES = 1, 3, 7, 13, 21  # How far away a neighbour's plane is looked for.
_MARGIN = max(_REACHES)
_REACH_COST = 0.003  # For each pixel of that distance, so that the nearer of two equal planes is taken.

# Costs run from 0 for a perfect match to about 1.
_NO_PLANE = 9.0
_UNSEEN = 0.55  # Of landing outside the other frame: worse than a match, better than a mismatch.
_WORST = 0.9
_NOISE = (1 / 255) ** 2  # Added to variances and covariances, so that flat matches flat.
_EDGE = 0.25  # The change of colour, summed over the channels, that halves a pixel's weight in the window.
_COLOUR_SHARE, _COLOUR_RANGE = 0.2, 0.25
_SECOND_VIEW_SHARE = 0.3
_ROUGHNESS = 0.015  # For each pixel of the ring that is a pixel of parallax or more off the plane.
_DISAGREEMENT, _AGREEMENT_RANGE = 0.2, 2.0  # For lying this many pixels of parallax off the other view's own depth.
_MAX_STRETCH = 10.0  # A window that shrinks or grows more than this in area shows other detail.

# In pixels of parallax.
_NUDGE, _SHIFT, _TILT, _ANY_SLOPE = 0.5, 4.0, 0.07, 0.4
_SAME = 0.05  # A candidate this near the present plane is not worth its cost.
_NOISE_TABLE = 8191


@dataclass(frozen=True)
class Source:
    """Another view, as one view compares itself with it."""

    texture: Texture
    geometry: PlaneParallax
    gains: Float[np.ndarray, "3"]
    """They bring its colours to the exposure of the view."""
    inverse_depth: Plane


@dataclass(frozen=True)
class Search:
    low: float
    high: float
    """The range of ρ for random candidates."""
    pixel: float
    """The change of ρ that makes one pixel of parallax."""

    @property
    def parallax(self) -> float:
        """The pixels that the range spans."""
        return (self.high - self.low) / self.pixel


@dataclass(frozen=True)
class Estimate:
    planes: Planes
    costs: Float32[np.ndarray, "2 height width"]
    """In all, and for the mismatch with the best view alone."""

    @staticmethod
    def untried(planes: Planes) -> "Estimate":
        return Estimate(planes, np.ones((2, *planes.shape[1:]), np.float32))


def improve(
    view: PreparedFrame,
    sources: Sequence[Source],
    search: Search,
    estimate: Estimate,
    guess: Planes,
    trials: Sequence[Trial],
    turn: int,
    geometric: bool,
) -> Estimate:
    """One pass over the view, in which `Trial.GUESS` offers the planes of `guess`.

    `turn` seeds the random candidates, and odd turns run backwards. A `geometric` pass also prefers the planes that
    agree with the sources' own depths.
    """
    own = _padded([view.texture.grey, *np.moveaxis(view.image, -1, 0), view.mask])
    own[4] = _padded([view.mask], "constant")[0]
    state = _padded([*estimate.planes, *estimate.costs])
    state[3][own[4] == 0] = _NO_PLANE

    # The sources' pixels follow each other in two tables, and ρ takes the place of alpha.
    greys = np.concatenate([source.texture.bilinear.reshape(-1, 4) for source in sources])
    colours = np.concatenate([source.texture.colours.reshape(-1, 4) for source in sources])
    colours[:, 3] = np.concatenate([source.inverse_depth.ravel() for source in sources])
    rows, first = [], 0
    for source in sources:
        mapping = np.column_stack([source.geometry.homography, source.geometry.epipole])
        rows.append([*mapping.flat, *source.inverse_depth.shape[::-1], first, *source.gains])
        first += source.inverse_depth.size

    noise = np.random.default_rng(turn).uniform(-1, 1, _NOISE_TABLE + 3 * WIDTH).astype(np.float32)
    order = np.array([Trial.KEEP, *trials], np.int64)
    limits = np.array([search.low, search.high, search.pixel, _DISAGREEMENT * geometric], np.float32)
    tables = np.array(rows, np.float32), greys, colours
    _improve(state, _padded(list(guess)), own, *tables, _OFFSETS, noise, order, limits, turn % 2 == 1)
    state = state[:, _MARGIN:, _MARGIN:][:, : view.shape[0], : view.shape[1]]
    return Estimate(state[:3].copy(), state[3:].copy())


def _padded(layers: Sequence[np.ndarray], mode: str = "edge") -> Float32[np.ndarray, "layers height width"]:
    """With a margin all round, and whole lanes within it."""
    widths = (0, 0), (_MARGIN, _MARGIN), (_MARGIN, _MARGIN + -layers[0].shape[1] % WIDTH)
    return np.pad(np.array(layers, np.float32), widths, mode)  # type: ignore[call-overload]


@inlined
def _weigh(own: Layers, at: int, offsets: Offsets, weights: Weights) -> Window:
    """Each offset's weight, by its likeness in colour to the centre, and that weight times its grey."""
    layer, row = own.shape[1] * own.shape[2], own.shape[2]
    red, green, blue = load(own, layer + at), load(own, 2 * layer + at), load(own, 3 * layer + at)
    mass = plain = square = spread(0)
    for tap in range(len(offsets)):
        there = at + int(offsets[tap, 1]) * row + int(offsets[tap, 0])
        change = absolute(load(own, layer + there) - red) + absolute(load(own, 2 * layer + there) - green)
        change += absolute(load(own, 3 * layer + there) - blue)
        weight, grey = exp2(change * (-1 / _EDGE)) * load(own, 4 * layer + there) + 1e-6, load(own, there)
        store(weights, 2 * tap * WIDTH, weight)
        store(weights, (2 * tap + 1) * WIDTH, weight * grey)
        if tap < len(offsets) - len(_RING):
            mass, plain, square = mass + weight, plain + weight * grey, square + weight * grey * grey
    share = 1 / mass
    mean = plain * share
    return share, mean, maximum(square * share - mean * mean, 0) + _NOISE, red, green, blue


@inlined
def _propose(
    trial: int, plane: Candidate, state: Layers, guess: Layers, at: int, random: Candidate, limits: np.ndarray
) -> Candidate:
    layer, row = state.shape[1] * state.shape[2], state.shape[2]
    rho, by_x, by_y = plane
    low, high, pixel = limits[0], limits[1], limits[2]
    if trial < Trial.KEEP.value:
        dx, dy = _RING[trial]
        lowest = spread(_NO_PLANE)
        for reach in _REACHES:
            there = at + reach * (dy * row + dx)
            cost = load(state, 3 * layer + there) + _REACH_COST * reach
            better, lowest = cost < lowest, minimum(cost, lowest)
            by_x = where(better, load(state, layer + there), by_x)
            by_y = where(better, load(state, 2 * layer + there), by_y)
            rho = where(better, load(state, there) - reach * (dx * by_x + dy * by_y), rho)
    elif trial == Trial.GUESS.value:
        rho, by_x, by_y = load(guess, at), load(guess, layer + at), load(guess, 2 * layer + at)
    elif trial == Trial.AVERAGE.value:
        left, right = load(state, at - 2), load(state, at + 2)
        up, down = load(state, at - 2 * row), load(state, at + 2 * row)
        rho, by_x, by_y = 0.25 * (left + right + up + down), 0.25 * (right - left), 0.25 * (down - up)
    elif trial == Trial.NUDGE.value:
        rho += random[0] * (_NUDGE * pixel)
    elif trial == Trial.SHIFT.value:
        rho += random[0] * (_SHIFT * pixel)
    elif trial == Trial.TILT.value:
        by_x, by_y = by_x + random[1] * (_TILT * pixel), by_y + random[2] * (_TILT * pixel)
    elif trial >= Trial.ANY_DEPTH.value:
        rho = low + (high - low) * absolute(random[0])
        if trial == Trial.ANY_PLANE.value:
            by_x, by_y = random[1] * (_ANY_SLOPE * pixel), random[2] * (_ANY_SLOPE * pixel)
    return maximum(rho, 0.05 * low), by_x, by_y  # ρ stays short of infinity, so that every depth is finite.


@inlined
def _mismatch(
    source: Float32[np.ndarray, "18"],
    greys: Table,
    colours: Table,
    offsets: Offsets,
    weights: Weights,
    window: Window,
    x: Lanes,
    y: np.float32,
    plane: Candidate,
) -> tuple[Lanes, Lanes]:
    """Against one source: 1 − ZNCC mixed with a colour difference, and the disagreement with its depth, up to 1.

    `source` holds [H | e′], the width and height, the first row in the tables, and the gains.
    """
    share, mean, variance, red, green, blue = window
    rho, by_x, by_y = plane
    s, width, height, first = source, source[12], source[13], source[14]

    # Where the centre lands, how fast ρ moves it, and the affine map of the window.
    w = s[8] * x + (s[9] * y + s[10]) + s[11] * rho
    inverse = 1 / maximum(w, 1e-9)
    u = (s[0] * x + (s[1] * y + s[2]) + s[3] * rho) * inverse
    v = (s[4] * x + (s[5] * y + s[6]) + s[7] * rho) * inverse
    u_rho, v_rho = (s[3] - u * s[11]) * inverse, (s[7] - v * s[11]) * inverse
    u_x, u_y = (s[0] - u * s[8]) * inverse + by_x * u_rho, (s[1] - u * s[9]) * inverse + by_y * u_rho
    v_x, v_y = (s[4] - v * s[8]) * inverse + by_x * v_rho, (s[5] - v * s[9]) * inverse + by_y * v_rho
    area = u_x * v_y - u_y * v_x
    seen = (w > 0) & (minimum(u, v) >= 0) & (u < width) & (v < height)
    seen = seen & (area > 1 / _MAX_STRETCH) & (area < _MAX_STRETCH)
    if not any_lane(seen):
        return spread(_UNSEEN), spread(1)

    right, bottom = spread(width) - 1, spread(height) - 1
    plain = square = product = spread(0)
    for tap in range(len(offsets) - len(_RING)):
        dx, dy = offsets[tap, 0], offsets[tap, 1]
        a = minimum(maximum(u - 0.5 + dx * u_x + dy * u_y, 0), right)
        b = minimum(maximum(v - 0.5 + dx * v_x + dy * v_y, 0), bottom)
        column, row = floor(a), floor(b)
        a, b = a - column, b - row
        corner, across, down, both = gather_quads(greys, row * width + (column + first))
        grey = corner + a * across + b * (down + a * both)
        weighted = grey * load(weights, 2 * tap * WIDTH)
        plain, square = plain + weighted, square + weighted * grey
        product += grey * load(weights, (2 * tap + 1) * WIDTH)
    plain *= share
    variance_there = maximum(square * share - plain * plain, 0) + _NOISE
    cost = minimum(1 - (product * share - plain * mean + _NOISE) / sqrt(variance_there * variance), _WORST)

    column, row = floor(minimum(maximum(u, 0), right)), floor(minimum(maximum(v, 0), bottom))
    r, g, b, rho_there = gather_quads(colours, row * width + (column + first))
    change = absolute(r * s[15] - red) + absolute(g * s[16] - green) + absolute(b * s[17] - blue)
    cost += _COLOUR_SHARE * (minimum(change * (1 / _COLOUR_RANGE), 1) - cost)
    miss = absolute(rho_there * w - rho) * sqrt(u_rho * u_rho + v_rho * v_rho)
    return where(seen, cost, _UNSEEN), where(seen, minimum(miss * (1 / _AGREEMENT_RANGE), 1), 1)


@kernel
def _improve(
    state: Layers,
    guess: Layers,
    own: Layers,
    sources: Float32[np.ndarray, "views 18"],
    greys: Table,
    colours: Table,
    offsets: Offsets,
    noise: Float32[np.ndarray, " n"],
    trials: Int[np.ndarray, " trials"],
    limits: Float32[np.ndarray, "4"],
    backwards: bool,
) -> None:
    """`state` holds the planes and their two costs, and `own` the view's grey, colours and mask."""
    layer, row = own.shape[1] * own.shape[2], own.shape[2]
    height, blocks = own.shape[1] - 2 * _MARGIN, (row - 2 * _MARGIN) // WIDTH
    pixel, disagreement = limits[2], limits[3]
    weights = np.empty((len(offsets), 2, WIDTH), np.float32)
    for step in range(height * blocks):
        line, block = divmod(height * blocks - 1 - step if backwards else step, blocks)
        at = (line + _MARGIN) * row + _MARGIN + block * WIDTH
        content = load(own, 4 * layer + at) > 0
        if not any_lane(content):
            continue
        x, y = counting_from(block * WIDTH + 0.5), np.float32(line + 0.5)
        window = _weigh(own, at, offsets, weights)
        rho, by_x, by_y = load(state, at), load(state, layer + at), load(state, 2 * layer + at)
        lowest = mismatch = spread(_NO_PLANE)
        for trial in trials:
            draw = (61 * step + 1009 * trial) % _NOISE_TABLE
            random = load(noise, draw), load(noise, draw + WIDTH), load(noise, draw + 2 * WIDTH)
            plane = _propose(trial, (rho, by_x, by_y), state, guess, at, random, limits)
            change = absolute(plane[0] - rho) + 2 * (absolute(plane[1] - by_x) + absolute(plane[2] - by_y))
            if trial != Trial.KEEP.value and not any_lane(change > _SAME * pixel):
                continue

            roughness = spread(0)
            for tap in range(len(offsets) - len(_RING), len(offsets)):
                dx, dy = offsets[tap, 0], offsets[tap, 1]
                gap = load(state, at + int(dy) * row + int(dx)) - (plane[0] + dx * plane[1] + dy * plane[2])
                roughness += load(weights, 2 * tap * WIDTH) * minimum(absolute(gap), pixel)
            first = second = best = spread(_NO_PLANE)
            for view in range(len(sources)):
                photometric, miss = _mismatch(sources[view], greys, colours, offsets, weights, window, x, y, plane)
                cost = photometric + disagreement * miss
                best = where(cost < first, photometric, best)
                first, second = minimum(first, cost), minimum(second, maximum(first, cost))
            # A second view that fits worse than no view at all is taken to be blocked.
            second = minimum(second, maximum(first, _UNSEEN + disagreement))
            cost = first + _SECOND_VIEW_SHARE * (second - first) + roughness * (_ROUGHNESS / pixel)

            better = cost < lowest
            lowest, mismatch = minimum(cost, lowest), where(better, best, mismatch)
            rho, by_x, by_y = where(better, plane[0], rho), where(better, plane[1], by_x), where(better, plane[2], by_y)
        store(state, at, rho)
        store(state, layer + at, by_x)
        store(state, 2 * layer + at, by_y)
        store(state, 3 * layer + at, where(content, lowest, _NO_PLANE))
        store(state, 4 * layer + at, mismatch)
