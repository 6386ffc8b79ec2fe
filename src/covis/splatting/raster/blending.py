"""Alpha blending of projected Gaussians, and its gradients. One lane is one pixel.

Both passes run front to back. The backward pass needs the blend of everything behind a Gaussian, and gets it by
subtracting from the finished pixel. A pixel that has stopped keeps its transmittance with the sign flipped.
"""

import numpy as np
from jaxtyping import Float32
from numba import float32, int64, prange, uint32

from covis.runtime.kernels import inlined, kernel, parallel_kernel
from covis.runtime.lanes import (
    LOG2_E,
    WIDTH,
    Lanes,
    absolute,
    any_lane,
    counting_from,
    exp2,
    least,
    load,
    maximum,
    minimum,
    prefetch,
    spread,
    sqrt,
    store,
    total,
    where,
)
from covis.splatting.raster.binning import Bins, reach_of
from covis.splatting.raster.layout import (
    BLUE,
    COLUMNS,
    CONIC_XX,
    CONIC_XY,
    CONIC_YY,
    DEPTH,
    GREEN,
    MAX_ALPHA,
    MIN_ALPHA,
    MIN_TRANSMITTANCE,
    OPACITY,
    RED,
    TILE_HEIGHT,
    TILE_WIDTH,
    U,
    V,
)

Screen = Float32[np.ndarray, "n columns"]
Planes = Float32[np.ndarray, "5 height width"]
"""Red, green, blue, depth and alpha."""
Backdrop = Float32[np.ndarray, "5"]
"""What shows through in each plane: the background colour, then zeros."""
Falloff = tuple[Lanes, Lanes, Lanes]
"""Down a column, a Gaussian is a running product: its value, the ratio to the next row, and that ratio's own ratio.
The value is alpha's fourth root, which does not underflow in the corners of a thin Gaussian's box."""
Scratch = Float32[np.ndarray, "rows planes stride"]

# A tile's scratch rows are padded, so that eight pixels from any column fit. The padding never transmits light.
_STRIDE = TILE_WIDTH + WIDTH
_PLANES = 7
_ROW = _PLANES * _STRIDE
_RED, _GREEN, _BLUE, _DEPTH, _ALPHA, _LIGHT, _BEHIND = (plane * _STRIDE for plane in range(_PLANES))
_AHEAD = 4
_TALL = 12  # From this height, finding the rows that an ellipse covers is cheaper than drawing its whole box.


@inlined
def _open_tile(tile: int, height: int, width: int, scratch: Scratch) -> tuple[int, int, int, int]:
    across = -(-width // TILE_WIDTH)
    left, top = tile % across * TILE_WIDTH, tile // across * TILE_HEIGHT
    columns, rows = min(TILE_WIDTH, width - left), min(TILE_HEIGHT, height - top)
    for offset in range(0, scratch.size, WIDTH):
        store(scratch, offset, spread(0))
    for y in range(rows):
        for x in range(columns):
            scratch[y, _LIGHT // _STRIDE, x] = 1
    return left, top, columns, rows


@inlined
def _open_entry(screen: Screen, bins: Bins, entry: int, left: int, top: int) -> tuple[int, tuple[int, ...], float]:
    """The Gaussian, its box within the tile, and for a tall one the squared Mahalanobis radius that it reaches."""
    ahead = bins.entries[min(entry + _AHEAD, len(bins.entries) - 1)]
    prefetch(screen, ahead)
    prefetch(screen, ahead + 1)
    prefetch(bins.boxes, ahead)
    i = uint32(bins.entries[entry])
    x0, x1 = max(bins.boxes[i, 0] - left, 0), min(bins.boxes[i, 1] - left, TILE_WIDTH)
    y0, y1 = max(bins.boxes[i, 2] - top, 0), min(bins.boxes[i, 3] - top, TILE_HEIGHT)
    return i, (x0, x1, y0, y1), reach_of(screen[i, OPACITY]) if y1 - y0 >= _TALL else float32(0)


@inlined
def _strip(screen: Screen, i: int, reach: float, x: int, top: int, y0: int, y1: int) -> tuple:
    """For eight columns from image column x: the offsets from the centre, the falloff, the rows."""
    a, b, c = screen[i, CONIC_XX], screen[i, CONIC_XY], screen[i, CONIC_YY]
    dx = counting_from(x) + 0.5 - screen[i, U]
    centre = screen[i, V] - np.float32(top + 0.5)
    if reach:
        half = sqrt(maximum(reach * c - (np.float64(a) * c - np.float64(b) * b) * dx * dx, 0)) / c + 0.01
        middle = centre - b / c * dx
        first, last = minimum(maximum(middle - half + 1, y0), y1), minimum(maximum(middle + half + 1, y0), y1)
        y0, y1 = int(least(first)), int(-least(-1 * last))
    dy, gain = spread(y0) - centre, np.float32(-LOG2_E / 8)
    exponent = gain * (a * dx * dx + dy * (2 * b * dx + c * dy))
    root = where(exponent > -125, exp2(exponent) * sqrt(sqrt(screen[i, OPACITY])), 0)
    ratio = exp2(minimum(gain * (2 * b * dx + c * (2 * dy + 1)), 100))
    return dx, dy, (root, ratio, exp2(2 * gain * spread(c))), y0, y1


@inlined
def _next_row(falloff: Falloff) -> Falloff:
    return falloff[0] * falloff[1], falloff[1] * falloff[2], falloff[2]


@inlined
def _cover(falloff: Falloff, light: Lanes) -> tuple[Lanes, Lanes]:
    """A Gaussian's alpha where it is drawn, and the transmittance after it."""
    root = where(falloff[0] >= MIN_ALPHA**0.25, falloff[0], 0)
    alpha = minimum((root * root) * (root * root), MAX_ALPHA)
    after = light - light * alpha
    going = after > MIN_TRANSMITTANCE
    return where(going, alpha, 0), where(going, after, -1 * absolute(light))


@kernel
def _blend_tiles(screen: Screen, bins: Bins, first: int, step: int, backdrop: Backdrop, image: Planes) -> None:
    scratch = np.empty((TILE_HEIGHT, _PLANES, _STRIDE), np.float32)
    for tile in range(first, len(bins.starts) - 1, step):
        left, top, columns, rows = _open_tile(tile, image.shape[1], image.shape[2], scratch)
        for entry in range(bins.starts[tile], bins.starts[tile + 1]):
            i, (x0, x1, y0, y1), reach = _open_entry(screen, bins, entry, left, top)
            red, green, blue, depth = screen[i, RED], screen[i, GREEN], screen[i, BLUE], screen[i, DEPTH]
            for x in range(x0, x1, WIDTH):
                _, _, falloff, start, stop = _strip(screen, i, reach, left + x, top, y0, y1)
                for y in range(start, stop):
                    at = y * _ROW + x
                    light = load(scratch, at + _LIGHT)
                    if any_lane(light > 0):
                        alpha, after = _cover(falloff, light)
                        weight = alpha * light
                        store(scratch, at + _LIGHT, after)
                        store(scratch, at + _RED, load(scratch, at + _RED) + weight * red)
                        store(scratch, at + _GREEN, load(scratch, at + _GREEN) + weight * green)
                        store(scratch, at + _BLUE, load(scratch, at + _BLUE) + weight * blue)
                        store(scratch, at + _DEPTH, load(scratch, at + _DEPTH) + weight * depth)
                    falloff = _next_row(falloff)
        for y in range(rows):
            for plane in range(5):
                target, behind = image[plane, top + y, left:], backdrop[plane]
                for x in range(columns):
                    light = abs(scratch[y, _LIGHT // _STRIDE, x])
                    target[x] = scratch[y, plane, x] + light * behind if plane < 4 else 1 - light


@kernel
def _blend_tiles_backward(
    screen: Screen,
    bins: Bins,
    first: int,
    step: int,
    backdrop: Backdrop,
    image: Planes,
    d_image: Planes,
    d_entries: Screen,
) -> None:
    scratch = np.empty((TILE_HEIGHT, _PLANES, _STRIDE), np.float32)
    for tile in range(first, len(bins.starts) - 1, step):
        left, top, columns, rows = _open_tile(tile, image.shape[1], image.shape[2], scratch)
        for y in range(rows):
            for plane in range(5):
                values, gradients = image[plane, top + y, left:], d_image[plane, top + y, left:]
                shown = backdrop[plane]
                for x in range(columns):
                    scratch[y, plane, x] += gradients[x]
                for x in range(columns):
                    scratch[y, _ALPHA // _STRIDE, x] -= gradients[x] * shown
                for x in range(columns):
                    scratch[y, _BEHIND // _STRIDE, x] += gradients[x] * (values[x] - shown)
        for entry in range(bins.starts[tile], bins.starts[tile + 1]):
            i, (x0, x1, y0, y1), reach = _open_entry(screen, bins, entry, left, top)
            red, green, blue, depth = screen[i, RED], screen[i, GREEN], screen[i, BLUE], screen[i, DEPTH]
            # m_*: moments of alpha times its gradient about the centre, which give all six geometric gradients.
            d_red = d_green = d_blue = d_depth = m = m_x = m_y = m_xx = m_xy = m_yy = spread(0)
            for x in range(x0, x1, WIDTH):
                dx, dy, falloff, start, stop = _strip(screen, i, reach, left + x, top, y0, y1)
                strip = strip_y = spread(0)
                for y in range(start, stop):
                    at = y * _ROW + x
                    light = load(scratch, at + _LIGHT)
                    if any_lane(light > 0):
                        alpha, after = _cover(falloff, light)
                        weight = alpha * light
                        g_red, g_green = load(scratch, at + _RED), load(scratch, at + _GREEN)
                        g_blue, g_depth = load(scratch, at + _BLUE), load(scratch, at + _DEPTH)
                        own = load(scratch, at + _ALPHA) + g_red * red + g_green * green + g_blue * blue
                        own = weight * (own + g_depth * depth)
                        behind = load(scratch, at + _BEHIND) - own
                        store(scratch, at + _LIGHT, after)
                        store(scratch, at + _BEHIND, behind)
                        d_red += weight * g_red
                        d_green += weight * g_green
                        d_blue += weight * g_blue
                        d_depth += weight * g_depth
                        pull = where(alpha < MAX_ALPHA, own - behind * (alpha / (1 - alpha)), 0)
                        strip += pull
                        strip_y += pull * dy
                        m_yy += pull * dy * dy
                    dy, falloff = dy + 1, _next_row(falloff)
                m, m_x, m_xx = m + strip, m_x + strip * dx, m_xx + strip * dx * dx
                m_y, m_xy = m_y + strip_y, m_xy + strip_y * dx
            d_entries[entry, U] = total(screen[i, CONIC_XX] * m_x + screen[i, CONIC_XY] * m_y)
            d_entries[entry, V] = total(screen[i, CONIC_XY] * m_x + screen[i, CONIC_YY] * m_y)
            d_entries[entry, CONIC_XX] = total(-0.5 * m_xx)
            d_entries[entry, CONIC_XY] = -total(m_xy)
            d_entries[entry, CONIC_YY] = total(-0.5 * m_yy)
            d_entries[entry, OPACITY] = total(m) / screen[i, OPACITY]
            d_entries[entry, RED], d_entries[entry, GREEN] = total(d_red), total(d_green)
            d_entries[entry, BLUE], d_entries[entry, DEPTH] = total(d_blue), total(d_depth)


@parallel_kernel
def blend(screen: Screen, bins: Bins, workers: int, backdrop: Backdrop, image: Planes) -> None:
    for worker in prange(workers):
        _blend_tiles(screen, bins, int64(worker), workers, backdrop, image)


@parallel_kernel
def blend_backward(
    screen: Screen, bins: Bins, workers: int, backdrop: Backdrop, image: Planes, d_image: Planes, d_screen: Screen
) -> None:
    """Adds to `d_screen`, in an order that does not depend on the number of workers."""
    d_entries = np.empty((len(bins.entries), COLUMNS), np.float32)
    for worker in prange(workers):
        _blend_tiles_backward(screen, bins, int64(worker), workers, backdrop, image, d_image, d_entries)
    for entry in range(len(bins.entries)):
        i = uint32(bins.entries[entry])
        for column in range(COLUMNS):
            d_screen[i, column] += d_entries[entry, column]
