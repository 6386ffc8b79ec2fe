"""From 3D Gaussians to coloured ellipses on the screen, and the gradients back. One lane is one Gaussian."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from covis.geometry.gaussians import SH_DC
from covis.runtime.kernels import inlined, parallel_kernel, share_of
from covis.runtime.lanes import LOG2_E, Lanes, absolute, exp2, floor, log, maximum, minimum, sqrt, where
from covis.runtime.vectors import Vector, add, apply, apply_transposed, cross, inner, mix, scale, times
from covis.runtime.wide import WIDTH, load_columns, load_first, prefetch, spread, store_columns
from covis.splatting.raster.harmonics import basis, basis_gradients
from covis.splatting.raster.layout import ACROSS, DISTANCE, DOWN, LEFT, MIN_ALPHA, TILE, TOP, Boxes, Optics, Screen
from covis.splatting.raster.tables import (
    AHEAD,
    Rows,
    Table,
    Tables,
    load_column,
    load_vector,
    store_column,
    store_vector,
)

PackedLens = Float32[np.ndarray, "27"]
_TINY = 1e-30


class Lens(NamedTuple):
    rotation: tuple[Vector, Vector, Vector]
    from_position: Vector
    slopes: tuple[float, ...]
    """The limits of x/z and y/z inside the Jacobian: 15 % of the frame past each edge."""
    fx: float
    fy: float
    cx: float
    cy: float
    width: float
    height: float
    near: float
    blur: float
    antialiased: bool
    bands: int
    trim: float
    """What the cutoff takes from each Gaussian's squared radius."""


def pack_lens(optics: Optics) -> PackedLens:
    """A `Lens` as one array, which Numba takes faster than nested tuples."""
    camera = optics.camera
    axes = (camera.width, camera.cx, camera.fx), (camera.height, camera.cy, camera.fy)
    slopes = [(share * side - centre) / focal for side, centre, focal in axes for share in (-0.15, 1.15)]
    frame = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    rest = float(optics.near), optics.blur, optics.antialiased, (optics.sh_degree + 1) ** 2 - 1
    trim = 2 * np.log(max(optics.cutoff / MIN_ALPHA, 1))
    return np.array([*camera.rotation.flat, *-camera.position, *slopes, *frame, *rest, trim], np.float32)


@inlined
def _unpack(a: PackedLens) -> Lens:
    rotation = (a[0], a[1], a[2]), (a[3], a[4], a[5]), (a[6], a[7], a[8])
    position, slopes = (a[9], a[10], a[11]), (a[12], a[13], a[14], a[15])
    fx, fy, cx, cy, width, height = a[16], a[17], a[18], a[19], a[20], a[21]
    return Lens(rotation, position, slopes, fx, fy, cx, cy, width, height, a[22], a[23], a[24] > 0, int(a[25]), a[26])


@inlined
def _locate(means: Table, rows: Rows, lens: Lens) -> tuple:
    """Each centre as the camera sees it, and the two rows of the projection's Jacobian in world axes."""
    offset = add(load_vector(means, rows, 0), lens.from_position)
    x, y, z = apply(lens.rotation, offset)
    inverse_z = 1 / maximum(z, lens.near)
    x, y = x * inverse_z, y * inverse_z
    slope_x = minimum(maximum(x, lens.slopes[0]), lens.slopes[1])
    slope_y = minimum(maximum(y, lens.slopes[2]), lens.slopes[3])
    zoom_x, zoom_y = lens.fx * inverse_z, lens.fy * inverse_z
    across = mix(zoom_x, lens.rotation[0], -1 * zoom_x * slope_x, lens.rotation[2])
    down = mix(zoom_y, lens.rotation[1], -1 * zoom_y * slope_y, lens.rotation[2])
    inverse_distance = 1 / sqrt(maximum(inner(offset, offset), _TINY))
    return x, y, z, inverse_z, across, down, scale(inverse_distance, offset), inverse_distance


@inlined
def _shape(log_scales: Table, quaternions: Table, rows: Rows) -> tuple:
    """The three scaled axes, and the unit quaternion with the inverse of its stored length."""
    w, imaginary = load_column(quaternions, rows, 0), load_vector(quaternions, rows, 1)
    inverse_length = 1 / sqrt(maximum(w * w + inner(imaginary, imaginary), 1e-24))
    w, (x, y, z) = w * inverse_length, scale(inverse_length, imaginary)
    logs = load_vector(log_scales, rows, 0)
    axes = (
        scale(exp2(LOG2_E * logs[0]), (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y))),
        scale(exp2(LOG2_E * logs[1]), (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x))),
        scale(exp2(LOG2_E * logs[2]), (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y))),
    )
    return axes, w, (x, y, z), inverse_length


@inlined
def _ellipse(wide: Vector, tall: Vector, blur: float) -> tuple[Vector, Lanes, Lanes, Vector]:
    """The covariance's xx, xy and yy, its determinant without the blur and with it, and P_X, P_Y and Q_Y."""
    xx, xy, yy, normal = inner(wide, wide), inner(wide, tall), inner(tall, tall), cross(wide, tall)
    # A sum of positive terms, so that long thin Gaussians do not cancel to nothing.
    bare = inner(normal, normal) + _TINY
    blurred = bare + blur * (xx + yy + blur)
    q_y, norm = 1 / sqrt(yy + blur), 1 / sqrt(blurred)
    return (xx, xy, yy), bare, blurred, ((yy + blur) * q_y * norm, -1 * xy * q_y * norm, q_y)


@inlined
def _opacity(logits: Table, rows: Rows) -> Lanes:
    return 1 / (1 + exp2(minimum(-LOG2_E * load_column(logits, rows, 0), 60)))


@inlined
def _colour(sh_dc: Table, sh_rest: Table, rows: Rows, bands: int, direction: Vector) -> Vector:
    red, green, blue = load_vector(sh_dc, rows, 0)
    colour, harmonics = (SH_DC * red + 0.5, SH_DC * green + 0.5, SH_DC * blue + 0.5), basis(direction)
    for band in range(bands):
        colour = add(colour, scale(harmonics[band], load_vector(sh_rest, rows, 3 * band)))
    return maximum(colour[0], 0), maximum(colour[1], 0), maximum(colour[2], 0)


@inlined
def _tiles(centre: Lanes, radius: Lanes, size: float) -> tuple[Lanes, Lanes]:
    """The first tile and the number of tiles that hold the pixel centres within the radius."""
    first, last = maximum(floor(centre - radius + 0.5), 0), minimum(floor(centre + radius - 0.5), spread(size) - 1)
    tile = floor(minimum(first, size) * (1 / TILE))
    return tile, where(first <= last, floor(last * (1 / TILE)) - tile + 1, 0)


@inlined
def _project_rows(tables: Tables, gains: Table, lens: Lens, rows: Rows, screen: Screen, boxes: Boxes) -> None:
    means, log_scales, quaternions, logits, sh_dc, sh_rest = tables
    x, y, z, _, across, down, direction, _ = _locate(means, rows, lens)
    axes = _shape(log_scales, quaternions, rows)[0]
    (xx, xy, _), bare, blurred, (p_x, p_y, q_y) = _ellipse(apply(axes, across), apply(axes, down), lens.blur)
    opacity = _opacity(logits, rows) * load_first(gains, rows.first, rows.remaining)
    if lens.antialiased:
        opacity *= sqrt(bare / blurred)
    reach = 2 * log(maximum(opacity * (1 / MIN_ALPHA), 1))
    u, v = lens.fx * x + lens.cx, lens.fy * y + lens.cy
    extent = maximum(reach - lens.trim, 0)
    half_width, half_height = sqrt(extent * (xx + lens.blur)), sqrt(extent) / q_y
    red, green, blue = _colour(sh_dc, sh_rest, rows, lens.bands, direction)
    shear, ridge = xy * q_y * q_y, xy * half_width / (xx + lens.blur)
    columns = u, v, p_x, p_y, q_y, reach, red, green, blue, z, shear, 1 / p_x, ridge, extent
    store_columns(screen, rows.first, rows.remaining, columns)

    (left, wide), (top, tall) = _tiles(u, half_width, lens.width), _tiles(v, half_height, lens.height)
    drawn = (z > lens.near) & (extent > 0) & (absolute(u + v + blurred + p_y) < np.inf) & (tall > 0)
    store_column(boxes, rows, LEFT, left)
    store_column(boxes, rows, ACROSS, where(drawn, wide, 0))
    store_column(boxes, rows, TOP, top)
    store_column(boxes, rows, DOWN, tall)
    store_column(boxes, rows, DISTANCE, z)


@inlined
def _colour_backward(
    tables: Tables, rows: Rows, bands: int, direction: Vector, d: Vector, d_dc: Table, d_rest: Table
) -> Vector:
    """Writes the gradients of the SH coefficients, and returns that of the direction along the unit sphere. `d_rest`
    has no columns if it is not wanted."""
    colour = _colour(tables[4], tables[5], rows, bands, direction)
    d_colour = where(colour[0] > 0, d[0], 0), where(colour[1] > 0, d[1], 0), where(colour[2] > 0, d[2], 0)
    store_vector(d_dc, rows, 0, scale(spread(SH_DC), d_colour))
    harmonics, gradients = basis(direction), basis_gradients(direction)
    d_direction = zero = spread(0), spread(0), spread(0)
    for band in range(bands):
        if len(d_rest):
            store_vector(d_rest, rows, 3 * band, scale(harmonics[band], d_colour))
        d_direction = add(d_direction, scale(inner(d_colour, load_vector(tables[5], rows, 3 * band)), gradients[band]))
    for band in range(bands, len(d_rest) // 3):
        store_vector(d_rest, rows, 3 * band, zero)
    return add(d_direction, scale(-1 * inner(d_direction, direction), direction))


@inlined
def _project_rows_backward(tables: Tables, lens: Lens, rows: Rows, d_screen: Screen, out: Tables) -> None:
    means, log_scales, quaternions, logits, _, _ = tables
    d_means, d_log_scales, d_quaternions, d_logits, d_dc, d_rest = out
    x, y, _, inverse_z, across, down, direction, inverse_distance = _locate(means, rows, lens)
    axes, w, imaginary, inverse_length = _shape(log_scales, quaternions, rows)
    wide, tall = apply(axes, across), apply(axes, down)
    (xx, xy, yy), bare, _, (p_x, p_y, q_y) = _ellipse(wide, tall, lens.blur)
    given = load_columns(d_screen, rows.first, rows.remaining)
    d_u, d_v, m_pp, m_pq, m_qq, m, d_red, d_green, d_blue, d_depth = given[:10]

    # Twice the gradient of the covariance is the moments, taken back from whitened offsets to pixels.
    d_xx = d_xy = d_yy = spread(0)
    if lens.antialiased:
        m_pp, m_qq = m_pp - m, m_qq - m
        d_xx, d_xy, d_yy = scale(m / bare, (yy, -1 * xy, xx))
    d_xx += p_x * p_x * m_pp
    d_xy += p_x * (p_y * m_pp + q_y * m_pq)
    d_yy += p_y * (p_y * m_pp + 2 * q_y * m_pq) + q_y * q_y * m_qq
    d_wide, d_tall = mix(d_xx, wide, d_xy, tall), mix(d_xy, wide, d_yy, tall)
    store_vector(d_log_scales, rows, 0, add(times(d_wide, wide), times(d_tall, tall)))

    # The torque on the axes, as a change of the quaternion.
    d_across, d_down = apply_transposed(axes, d_wide), apply_transposed(axes, d_tall)
    torque = scale(2 * inverse_length, add(cross(d_across, across), cross(d_down, down)))
    store_column(d_quaternions, rows, 0, -1 * inner(torque, imaginary))
    store_vector(d_quaternions, rows, 1, add(scale(w, torque), cross(torque, imaginary)))

    free_x, free_y = (x >= lens.slopes[0]) & (x <= lens.slopes[1]), (y >= lens.slopes[2]) & (y <= lens.slopes[3])
    d_x = (d_u - where(free_x, inverse_z * inner(d_across, lens.rotation[2]), 0)) * lens.fx * inverse_z
    d_y = (d_v - where(free_y, inverse_z * inner(d_down, lens.rotation[2]), 0)) * lens.fy * inverse_z
    d_z = d_depth - d_x * x - d_y * y - inverse_z * (inner(d_across, across) + inner(d_down, down))
    d_direction = _colour_backward(tables, rows, lens.bands, direction, (d_red, d_green, d_blue), d_dc, d_rest)
    d_mean = add(apply_transposed(lens.rotation, (d_x, d_y, d_z)), scale(inverse_distance, d_direction))
    store_vector(d_means, rows, 0, d_mean)
    store_column(d_logits, rows, 0, m * (1 - _opacity(logits, rows)))


@parallel_kernel
def project(
    worker: int,
    workers: int,
    tables: Tables,
    by_column: bool,
    gains: Float32[np.ndarray, " n"],
    lens: PackedLens,
    screen: Screen,
    boxes: Boxes,
) -> None:
    start, stop = share_of(-(-len(screen) // WIDTH), worker, workers)
    for first in range(start * WIDTH, stop * WIDTH, WIDTH):
        for row in range(first + AHEAD, first + AHEAD + WIDTH):
            prefetch(screen, row * WIDTH)
        _project_rows(tables, gains, _unpack(lens), Rows(first, len(screen) - first, by_column), screen, boxes)


@parallel_kernel
def project_backward(
    worker: int, workers: int, tables: Tables, by_column: bool, lens: PackedLens, d_screen: Screen, out: Tables
) -> None:
    start, stop = share_of(-(-len(d_screen) // WIDTH), worker, workers)
    for first in range(start * WIDTH, stop * WIDTH, WIDTH):
        for row in range(first + AHEAD, first + AHEAD + WIDTH):
            prefetch(d_screen, row * WIDTH)
        _project_rows_backward(tables, _unpack(lens), Rows(first, len(d_screen) - first, by_column), d_screen, out)
