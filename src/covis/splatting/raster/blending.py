"""Alpha blending of projected Gaussians, and its gradients. One lane is one pixel of a 4×4 block.

Both passes run front to back. The backward pass needs the blend of everything behind a Gaussian, and gets it by
subtracting from the finished pixel. A pixel that has stopped has no transmittance.
"""

import math

import numpy as np
from jaxtyping import Float32, Int32, Int64
from numba import float32, int64, uint32

from covis.runtime import lanes
from covis.runtime.kernels import inlined, parallel_kernel
from covis.runtime.lanes import Lanes, add_to_exponent, any_lane, as_bytes, floor, maximum, minimum, sqrt, store, where
from covis.runtime.wide import WIDTH, load, load_first, lowest_bit, prefetch, spread, store_first, swap_quads, totals
from covis.splatting.raster.binning import Keys, Owners, sort_by_depth
from covis.splatting.raster.layout import (
    BLOCK,
    BLUE,
    DEPTH,
    EXTENT,
    GREEN,
    MAX_ALPHA,
    MIN_ALPHA,
    MIN_TRANSMITTANCE,
    P_X,
    P_Y,
    Q_Y,
    REACH,
    RED,
    RIDGE,
    SHEAR,
    SPREAD,
    TILE,
    Screen,
    U,
    V,
)

Planes = Float32[np.ndarray, "planes height width"]
"""Red, green, blue, depth and alpha, or some of them."""
Backdrop = Float32[np.ndarray, "5"]
"""What shows through in each plane: the background colour, then zeros."""
Starts = Int64[np.ndarray, " tiles+1"]
Blocks = Int64[np.ndarray, " entries"]
"""For each key, a bit for each of the tile's blocks that the Gaussian is drawn on."""
Scratch = Float32[np.ndarray, "blocks planes lanes"]
Falloff = tuple[float, float, float, float, float, float]
"""The whitened offsets as functions of a pixel's place in the tile, scaled by _GAIN; and t at the centre."""

_SIDE = TILE // BLOCK
SCRATCH = _SIDE * _SIDE, 7, WIDTH
_RED, _GREEN, _BLUE, _DEPTH, _ALPHA, _LIGHT, _BEHIND = range(0, 7 * WIDTH, WIDTH)
_STRIDE = 7 * WIDTH
_BATCH = 64  # Gaussians drawn between looks at which blocks have stopped.
_AHEAD = 16  # Gaussians whose rows are fetched before they are needed.
_SLACK = 0.01  # Pixels by which an ellipse is widened, against rounding.

# Where alpha is drawn, ((t² + a)² + b·t + c)⁸ with t = _SLOPE · (log alpha + _SHIFT) is within 3e-5 of it.
_SLOPE, _SHIFT, _A, _B, _C = 0.05171345451, 10.87856914, 0.5057933186, 0.5664048912, 0.00521718994
_FAINTEST = _SLOPE * (math.log(MIN_ALPHA) + _SHIFT)
_GAIN = math.sqrt(_SLOPE / 2)

_y, _x = np.mgrid[:TILE, :TILE].reshape(2, _SIDE, BLOCK, _SIDE, BLOCK).swapaxes(2, 3).reshape(2, -1, WIDTH) + 0.5
_CENTRES = np.stack([_x, _y], axis=1).astype(np.float32)
_UNSCALE = np.array([2 / _SLOPE] * 5 + [1] * 11, np.float32)


@inlined
def _open_tile(tile: int, height: int, width: int, scratch: Scratch) -> tuple[int, int]:
    """Only the pixels inside the image transmit light."""
    across = -(-width // TILE)
    left, top = tile % across * TILE, tile // across * TILE
    for block in range(_SIDE * _SIDE):
        for plane in range(0, _STRIDE, WIDTH):
            store(scratch, block * _STRIDE + plane, spread(0))
        x, y = load(_CENTRES, 2 * block * WIDTH), load(_CENTRES, (2 * block + 1) * WIDTH)
        store(scratch, block * _STRIDE + _LIGHT, where((x < width - left) & (y < height - top), 1, 0))
    return left, top


@inlined
def _lit_blocks(scratch: Scratch) -> int:
    lit = 0
    for block in range(_SIDE * _SIDE):
        lit |= int64(any_lane(load(scratch, block * _STRIDE + _LIGHT) > 0)) << block
    return lit


@inlined
def _covered_blocks(screen: Screen, i: int, left: int, top: int) -> int:
    """Those that the ellipse overlaps. One lane is one row of blocks."""
    first = lanes.counting_from(0) * BLOCK + (float32(top) + float32(0.5) - screen[i, V])
    last, centre = first + (BLOCK - 1), screen[i, U] - float32(left)
    high, low = minimum(maximum(screen[i, RIDGE], first), last), minimum(maximum(-screen[i, RIDGE], first), last)
    q_high, q_low = screen[i, Q_Y] * high, screen[i, Q_Y] * low
    room = screen[i, EXTENT] - q_high * q_high
    right = screen[i, SHEAR] * high + screen[i, SPREAD] * sqrt(room) + centre
    start = screen[i, SHEAR] * low - screen[i, SPREAD] * sqrt(screen[i, EXTENT] - q_low * q_low) + centre
    # A row that the ellipse misses gives NaN, which `maximum` turns into 0.
    stop = floor(minimum(maximum(right * (1 / BLOCK) + (1 + (_SLACK - 0.5) / BLOCK), 0), _SIDE))
    start = floor(minimum(maximum(start * (1 / BLOCK) + (0.5 - _SLACK) / BLOCK, 0), _SIDE))
    return as_bytes(maximum(add_to_exponent(1, stop) - add_to_exponent(1, start), 0))


@inlined
def _falloff(screen: Screen, i: int, left: int, top: int) -> Falloff:
    gain = float32(_GAIN)
    p_x, p_y, q_y = gain * screen[i, P_X], gain * screen[i, P_Y], gain * screen[i, Q_Y]
    dx, dy = float32(left) - screen[i, U], float32(top) - screen[i, V]
    return p_x * dx + p_y * dy, p_x, p_y, q_y * dy, q_y, float32(_FAINTEST) + float32(_SLOPE / 2) * screen[i, REACH]


@inlined
def _cover(falloff: Falloff, block: int, scratch: Scratch) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Dim a block's light by a Gaussian. Returns its alpha, its weight in the blend, and the whitened offsets."""
    p_0, p_x, p_y, q_0, q_y, peak = falloff
    x, y = load(_CENTRES, 2 * block * WIDTH), load(_CENTRES, (2 * block + 1) * WIDTH)
    p, q = p_0 + p_y * y + p_x * x, q_0 + q_y * y
    t = peak - q * q - p * p
    root = t * t + _A
    root = root * root + (_B * t + _C)
    root *= root
    root *= root
    alpha = where(t >= _FAINTEST, minimum(root * root, MAX_ALPHA), 0)
    light = load(scratch, block * _STRIDE + _LIGHT)
    weight = alpha * light
    going = light - weight > MIN_TRANSMITTANCE
    store(scratch, block * _STRIDE + _LIGHT, where(going, light - weight, 0))
    return alpha, where(going, weight, 0), p, q


@inlined
def _strip(planes: Planes, plane: int, left: int, top: int, strip: int) -> tuple[int, int, int]:
    """Where a strip of four blocks begins in the planes, and how many of its columns and rows they hold."""
    _, height, width = planes.shape
    x, y = left + strip % 2 * WIDTH, top + strip // 2 * BLOCK
    return (plane * height + y) * width + x, width - x, height - y if plane < len(planes) else 0


@inlined
def _read_strip(planes: Planes, plane: int, left: int, top: int, strip: int) -> tuple[Lanes, ...]:
    """Zeros past the image's edges, and for a plane that is not there."""
    at, columns, rows = _strip(planes, plane, left, top, strip)
    step = planes.shape[2]
    return swap_quads(
        (
            load_first(planes, at, columns * (rows > 0)),
            load_first(planes, at + step, columns * (rows > 1)),
            load_first(planes, at + 2 * step, columns * (rows > 2)),
            load_first(planes, at + 3 * step, columns * (rows > 3)),
        )
    )


@inlined
def _finished(scratch: Scratch, block: int, plane: int, behind: float) -> Lanes:
    return load(scratch, block * _STRIDE + plane * WIDTH) + (1 - load(scratch, block * _STRIDE + _ALPHA)) * behind


@inlined
def _write_tile(scratch: Scratch, backdrop: Backdrop, left: int, top: int, image: Planes) -> None:
    for plane in range(len(image)):
        for strip in range(2 * _SIDE):
            at, columns, rows = _strip(image, plane, left, top, strip)
            block, behind = 4 * strip, backdrop[plane]
            lines = swap_quads(
                (
                    _finished(scratch, block, plane, behind),
                    _finished(scratch, block + 1, plane, behind),
                    _finished(scratch, block + 2, plane, behind),
                    _finished(scratch, block + 3, plane, behind),
                )
            )
            for row in range(BLOCK):
                store_first(image, at + row * image.shape[2], columns * (rows > row), lines[row])


@inlined
def _draw_tile(screen: Screen, keys: Keys, left: int, top: int, scratch: Scratch, out: Blocks) -> None:
    for first in range(0, len(keys), _BATCH):
        lit, last = _lit_blocks(scratch), min(first + _BATCH, len(keys))
        if not lit:
            return
        for entry in range(first, last):
            out[uint32(entry)] = lit & _covered_blocks(screen, uint32(keys[uint32(entry)] >> 32), left, top)
        for entry in range(first, last):
            i, blocks = uint32(keys[uint32(entry)] >> 32), out[uint32(entry)]
            prefetch(screen, (keys[uint32(min(entry + _BATCH, len(keys) - 1))] >> 32) * WIDTH)
            falloff = _falloff(screen, i, left, top)
            red, green, blue, depth = screen[i, RED], screen[i, GREEN], screen[i, BLUE], screen[i, DEPTH]
            while blocks:
                block, blocks = lowest_bit(blocks), blocks & blocks - 1
                weight, at = _cover(falloff, block, scratch)[1], block * _STRIDE
                store(scratch, at + _RED, load(scratch, at + _RED) + weight * red)
                store(scratch, at + _GREEN, load(scratch, at + _GREEN) + weight * green)
                store(scratch, at + _BLUE, load(scratch, at + _BLUE) + weight * blue)
                store(scratch, at + _DEPTH, load(scratch, at + _DEPTH) + weight * depth)
                store(scratch, at + _ALPHA, load(scratch, at + _ALPHA) + weight)


@parallel_kernel
def blend(
    worker: int,
    workers: int,
    screen: Screen,
    starts: Starts,
    keys: Keys,
    owners: Owners,
    backdrop: Backdrop,
    scratches: Float32[np.ndarray, "workers blocks planes lanes"],
    spares: Int64[np.ndarray, "workers longest"],
    counts: Int32[np.ndarray, "workers digits"],
    image: Planes,
    blocks: Blocks,
) -> None:
    """Sorts each tile's keys, puts the Gaussian's number in place of its depth, and writes `image` and `blocks`."""
    scratch = scratches[worker]
    for tile in range(worker, len(starts) - 1, workers):
        own = keys[starts[tile] : starts[tile + 1]]
        sort_by_depth(own, spares[worker], counts[worker])
        for entry in range(len(own)):
            own[entry] = int64(owners[uint32(own[entry])]) << 32 | int64(uint32(own[entry]))
        left, top = _open_tile(tile, image.shape[1], image.shape[2], scratch)
        _draw_tile(screen, own, left, top, scratch, blocks[starts[tile] :])
        _write_tile(scratch, backdrop, left, top, image)


@inlined
def _read_tile(
    image: Planes, gradients: tuple[Planes, ...], backdrop: Backdrop, left: int, top: int, scratch: Scratch
) -> None:
    """The gradient by each plane's blend, and what the whole blend adds to the loss. Alpha also hides the backdrop."""
    for plane in range(len(image)):
        source, shown = gradients[max(plane - 2, 0)], backdrop[plane]
        for strip in range(2 * _SIDE if len(source) else 0):
            values = _read_strip(image, plane, left, top, strip)
            slopes = _read_strip(source, plane if plane < 3 else 0, left, top, strip)
            for block in range(4):
                at, slope = (4 * strip + block) * _STRIDE, slopes[block]
                store(scratch, at + plane * WIDTH, load(scratch, at + plane * WIDTH) + slope)
                store(scratch, at + _ALPHA, load(scratch, at + _ALPHA) - slope * shown)
                store(scratch, at + _BEHIND, load(scratch, at + _BEHIND) + slope * (values[block] - shown))


@inlined
def _differentiate(screen: Screen, i: int, blocks: int, left: int, top: int, scratch: Scratch) -> Lanes:
    """One Gaussian's row of the gradient, from one tile."""
    falloff = _falloff(screen, i, left, top)
    red, green, blue, depth = screen[i, RED], screen[i, GREEN], screen[i, BLUE], screen[i, DEPTH]
    d_red = d_green = d_blue = d_depth = m = m_p = m_q = m_pp = m_pq = m_qq = spread(0)
    while blocks:
        block, blocks = lowest_bit(blocks), blocks & blocks - 1
        (alpha, weight, p, q), at = _cover(falloff, block, scratch), block * _STRIDE
        g_red, g_green = load(scratch, at + _RED), load(scratch, at + _GREEN)
        g_blue, g_depth = load(scratch, at + _BLUE), load(scratch, at + _DEPTH)
        own = weight * (load(scratch, at + _ALPHA) + g_red * red + g_green * green + g_blue * blue + g_depth * depth)
        behind = load(scratch, at + _BEHIND) - own
        store(scratch, at + _BEHIND, behind)
        d_red, d_green = d_red + weight * g_red, d_green + weight * g_green
        d_blue, d_depth = d_blue + weight * g_blue, d_depth + weight * g_depth
        pull = where((weight > 0) & (alpha < MAX_ALPHA), own - behind * (alpha / (1 - alpha)), 0)
        pull_p, pull_q = pull * p, pull * q
        m, m_p, m_q = m + pull, m_p + pull_p, m_q + pull_q
        m_pp, m_pq, m_qq = m_pp + pull_p * p, m_pq + pull_p * q, m_qq + pull_q * q
    _, p_x, p_y, _, q_y, _ = falloff
    sums = p_x * m_p, p_y * m_p + q_y * m_q, m_pp, m_pq, m_qq, m, d_red, d_green, d_blue, d_depth
    return totals(sums) * load(_UNSCALE, 0)


@parallel_kernel
def blend_backward(
    worker: int,
    workers: int,
    screen: Screen,
    starts: Starts,
    keys: Keys,
    blocks: Blocks,
    backdrop: Backdrop,
    scratches: Float32[np.ndarray, "workers blocks planes lanes"],
    image: Planes,
    gradients: tuple[Planes, ...],
    d_screen: Screen,
) -> None:
    """Writes every slot that has a key. `gradients` are those of colour, depth and alpha, and may have no planes."""
    scratch = scratches[worker]
    for tile in range(worker, len(starts) - 1, workers):
        left, top = _open_tile(tile, image.shape[1], image.shape[2], scratch)
        _read_tile(image, gradients, backdrop, left, top, scratch)
        last = starts[tile + 1] - 1
        for entry in range(starts[tile], last + 1):
            key, ahead = keys[uint32(entry)], keys[uint32(min(entry + _AHEAD, last))]
            prefetch(screen, (ahead >> 32) * WIDTH)
            prefetch(d_screen, uint32(ahead) * WIDTH)
            row = _differentiate(screen, uint32(key >> 32), blocks[uint32(entry)], left, top, scratch)
            store(d_screen, uint32(key) * WIDTH, row)
