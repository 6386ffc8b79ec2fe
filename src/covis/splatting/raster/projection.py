"""From 3D Gaussians to coloured ellipses on the screen, and the gradients back. One lane is one Gaussian."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32
from numba import int64, prange

from covis.geometry.camera import Camera
from covis.geometry.gaussians import SH_DC
from covis.runtime.kernels import inlined, kernel, parallel_kernel
from covis.runtime.lanes import LOG2_E, WIDTH, Lanes, exp2, load_column, maximum, minimum, sqrt, store_column, where
from covis.splatting.raster.harmonics import basis, basis_gradients
from covis.splatting.raster.layout import CONIC_XX, DEPTH, OPACITY, RED, SCREEN_BLUR, U, V
from covis.splatting.raster.vectors import (
    Vector,
    add,
    apply,
    apply_transposed,
    cross,
    dot,
    load_vector,
    mix,
    scale,
    store_vector,
    times,
)

Table = Float32[np.ndarray, "n columns"]
Tables = tuple[Table, ...]
"""The tensors of `Gaussians`, in order, each flattened to one row a Gaussian."""
PackedLens = Float32[np.ndarray, "22"]

_BLOCK = 64 * WIDTH


class Lens(NamedTuple):
    rotation: tuple[Vector, Vector, Vector]
    from_position: Vector
    slopes: tuple[float, ...]
    """The limits of x/z and y/z inside the Jacobian: 15 % of the frame past each edge."""
    fx: float
    fy: float
    cx: float
    cy: float
    near: float
    bands: int


def pack_lens(camera: Camera, near: float, sh_degree: int) -> PackedLens:
    """A `Lens` as one array, since Numba's parallel loops take no nested tuples."""
    axes = (camera.width, camera.cx, camera.fx), (camera.height, camera.cy, camera.fy)
    slopes = [(share * side - centre) / focal for side, centre, focal in axes for share in (-0.15, 1.15)]
    rest = camera.fx, camera.fy, camera.cx, camera.cy, near, (sh_degree + 1) ** 2 - 1
    return np.array([*camera.rotation.flat, *-camera.position, *slopes, *rest], np.float32)


@inlined
def _unpack(a: PackedLens) -> Lens:
    rotation = (a[0], a[1], a[2]), (a[3], a[4], a[5]), (a[6], a[7], a[8])
    slopes = a[12], a[13], a[14], a[15]
    return Lens(rotation, (a[9], a[10], a[11]), slopes, a[16], a[17], a[18], a[19], a[20], int(a[21]))


@inlined
def _locate(means: Table, row: int, lens: Lens) -> tuple:
    """Each centre as the camera sees it, and the two rows of the projection's Jacobian in world axes."""
    offset = add(load_vector(means, row, 0), lens.from_position)
    x, y, z = apply(lens.rotation, offset)
    inverse_z = 1 / maximum(z, lens.near)
    x, y = x * inverse_z, y * inverse_z
    slope_x = minimum(maximum(x, lens.slopes[0]), lens.slopes[1])
    slope_y = minimum(maximum(y, lens.slopes[2]), lens.slopes[3])
    zoom_x, zoom_y = lens.fx * inverse_z, lens.fy * inverse_z
    across = mix(zoom_x, lens.rotation[0], -1 * zoom_x * slope_x, lens.rotation[2])
    down = mix(zoom_y, lens.rotation[1], -1 * zoom_y * slope_y, lens.rotation[2])
    inverse_distance = 1 / sqrt(maximum(dot(offset, offset), 1e-30))
    return x, y, z, inverse_z, across, down, scale(inverse_distance, offset), inverse_distance


@inlined
def _shape(log_scales: Table, quaternions: Table, row: int) -> tuple:
    """The three scaled axes, and the unit quaternion with the inverse of its stored length."""
    w, imaginary = load_column(quaternions, row, 0), load_vector(quaternions, row, 1)
    inverse_length = 1 / sqrt(maximum(w * w + dot(imaginary, imaginary), 1e-24))
    w, (x, y, z) = w * inverse_length, scale(inverse_length, imaginary)
    logs = scale(LOG2_E, load_vector(log_scales, row, 0))
    axes = (
        scale(exp2(logs[0]), (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y))),
        scale(exp2(logs[1]), (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x))),
        scale(exp2(logs[2]), (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y))),
    )
    return axes, w, (x, y, z), inverse_length


@inlined
def _opacity(logits: Table, row: int) -> Lanes:
    return 1 / (1 + exp2(minimum(-LOG2_E * load_column(logits, row, 0), 60)))


@kernel
def _project_block(tables: Tables, gains: Table, packed: PackedLens, start: int, screen: Table) -> None:
    lens = _unpack(packed)
    means, log_scales, quaternions, logits, sh_dc, sh_rest = tables
    for row in range(start, min(start + _BLOCK, len(means)), WIDTH):
        x, y, z, _, across, down, direction, _ = _locate(means, row, lens)
        axes = _shape(log_scales, quaternions, row)[0]
        wide, tall = apply(axes, across), apply(axes, down)
        xx, yy, normal = dot(wide, wide), dot(tall, tall), cross(wide, tall)
        # A sum of positive terms, so that long thin Gaussians do not cancel to nothing.
        determinant = dot(normal, normal) + SCREEN_BLUR * (xx + yy + SCREEN_BLUR)
        conic = scale(1 / determinant, (yy + SCREEN_BLUR, -1 * dot(wide, tall), xx + SCREEN_BLUR))
        opacity = _opacity(logits, row) * load_column(gains, row, 0)

        colour = add(scale(SH_DC, load_vector(sh_dc, row, 0)), (0.5, 0.5, 0.5))
        harmonics = basis(direction)
        for band in range(lens.bands):
            colour = add(colour, scale(harmonics[band], load_vector(sh_rest, row, 3 * band)))

        store_column(screen, row, U, lens.fx * x + lens.cx)
        store_column(screen, row, V, lens.fy * y + lens.cy)
        store_vector(screen, row, CONIC_XX, conic)
        store_column(screen, row, OPACITY, where(z > lens.near, opacity, 0))
        store_vector(screen, row, RED, (maximum(colour[0], 0), maximum(colour[1], 0), maximum(colour[2], 0)))
        store_column(screen, row, DEPTH, z)


@inlined
def _colour_backward(
    sh_rest: Table, screen: Table, d_screen: Table, row: int, lens: Lens, direction: Vector, d_dc: Table, d_rest: Table
) -> Vector:
    """Writes the gradients of the SH coefficients, and returns that of the direction along the unit sphere."""
    colour, d = load_vector(screen, row, RED), load_vector(d_screen, row, RED)
    d_colour = where(colour[0] > 0, d[0], 0), where(colour[1] > 0, d[1], 0), where(colour[2] > 0, d[2], 0)
    store_vector(d_dc, row, 0, scale(SH_DC, d_colour))
    harmonics, gradients = basis(direction), basis_gradients(direction)
    zero = scale(0, direction)
    d_direction = zero
    for band in range(lens.bands):
        store_vector(d_rest, row, 3 * band, scale(harmonics[band], d_colour))
        d_direction = add(d_direction, scale(dot(d_colour, load_vector(sh_rest, row, 3 * band)), gradients[band]))
    for band in range(lens.bands, d_rest.shape[1] // 3):
        store_vector(d_rest, row, 3 * band, zero)
    return add(d_direction, scale(-1 * dot(d_direction, direction), direction))


@kernel
def _project_block_backward(
    tables: Tables, packed: PackedLens, start: int, screen: Table, d_screen: Table, out: Tables
) -> None:
    lens = _unpack(packed)
    means, log_scales, quaternions, logits, _, sh_rest = tables
    d_means, d_log_scales, d_quaternions, d_logits, d_dc, d_rest = out
    for row in range(start, min(start + _BLOCK, len(means)), WIDTH):
        x, y, _, inverse_z, across, down, direction, inverse_distance = _locate(means, row, lens)
        axes, w, imaginary, inverse_length = _shape(log_scales, quaternions, row)
        wide, tall = apply(axes, across), apply(axes, down)

        # Through the matrix inverse: twice the gradient of the covariance is −2·conic·d_conic·conic.
        a, b, c = load_vector(screen, row, CONIC_XX)
        d_conic = load_vector(d_screen, row, CONIC_XX)
        d_xx = -2 * dot(d_conic, (a * a, a * b, b * b))
        d_xy = -1 * dot(d_conic, (2 * a * b, a * c + b * b, 2 * b * c))
        d_yy = -2 * dot(d_conic, (b * b, b * c, c * c))
        d_wide, d_tall = mix(d_xx, wide, d_xy, tall), mix(d_xy, wide, d_yy, tall)
        store_vector(d_log_scales, row, 0, add(times(d_wide, wide), times(d_tall, tall)))

        # The torque on the axes, as a change of the quaternion.
        d_across, d_down = apply_transposed(axes, d_wide), apply_transposed(axes, d_tall)
        torque = scale(2 * inverse_length, add(cross(d_across, across), cross(d_down, down)))
        store_column(d_quaternions, row, 0, -1 * dot(torque, imaginary))
        store_vector(d_quaternions, row, 1, add(scale(w, torque), cross(torque, imaginary)))

        free_x, free_y = (x >= lens.slopes[0]) & (x <= lens.slopes[1]), (y >= lens.slopes[2]) & (y <= lens.slopes[3])
        d_x = load_column(d_screen, row, U) - where(free_x, inverse_z * dot(d_across, lens.rotation[2]), 0)
        d_y = load_column(d_screen, row, V) - where(free_y, inverse_z * dot(d_down, lens.rotation[2]), 0)
        d_x, d_y = d_x * lens.fx * inverse_z, d_y * lens.fy * inverse_z
        d_z = load_column(d_screen, row, DEPTH) - d_x * x - d_y * y
        d_z -= inverse_z * (dot(d_across, across) + dot(d_down, down))
        d_direction = _colour_backward(sh_rest, screen, d_screen, row, lens, direction, d_dc, d_rest)
        d_mean = add(apply_transposed(lens.rotation, (d_x, d_y, d_z)), scale(inverse_distance, d_direction))
        store_vector(d_means, row, 0, d_mean)

        d_opacity = load_column(d_screen, row, OPACITY) * load_column(screen, row, OPACITY)
        store_column(d_logits, row, 0, d_opacity * (1 - _opacity(logits, row)))


@parallel_kernel
def project(tables: Tables, gains: Table, lens: PackedLens, screen: Table) -> None:
    for block in prange(-(-len(screen) // _BLOCK)):
        _project_block(tables, gains, lens, int64(block) * _BLOCK, screen)


@parallel_kernel
def project_backward(tables: Tables, lens: PackedLens, screen: Table, d_screen: Table, out: Tables) -> None:
    for block in prange(-(-len(screen) // _BLOCK)):
        _project_block_backward(tables, lens, int64(block) * _BLOCK, screen, d_screen, out)
