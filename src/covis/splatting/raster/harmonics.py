"""Real spherical harmonics of degrees 1 to 3, in the order and with the signs of 3DGS."""

from covis.runtime.kernels import inlined
from covis.runtime.lanes import Lanes
from covis.runtime.vectors import Vector

_A = 0.4886025119029199
_B, _C = 1.0925484305920792, 0.31539156525252005
_D, _E, _F, _G = 0.5900435899266435, 2.890611442640554, 0.4570457994644658, 0.3731763325901154


@inlined
def basis(direction: Vector) -> tuple[Lanes, ...]:
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    ring = 4 * zz - xx - yy
    return (
        -_A * y,
        _A * z,
        -_A * x,
        _B * x * y,
        -_B * y * z,
        _C * (2 * zz - xx - yy),
        -_B * x * z,
        _B / 2 * (xx - yy),
        -_D * y * (3 * xx - yy),
        _E * x * y * z,
        -_F * y * ring,
        _G * z * (2 * zz - 3 * (xx + yy)),
        -_F * x * ring,
        _E / 2 * z * (xx - yy),
        -_D * x * (xx - 3 * yy),
    )


@inlined
def basis_gradients(direction: Vector) -> tuple[Vector, ...]:
    """The gradient of each polynomial of `basis`."""
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    zero = x * 0
    return (
        (zero, zero - _A, zero),
        (zero, zero, zero + _A),
        (zero - _A, zero, zero),
        (_B * y, _B * x, zero),
        (zero, -_B * z, -_B * y),
        (-2 * _C * x, -2 * _C * y, 4 * _C * z),
        (-_B * z, zero, -_B * x),
        (_B * x, -_B * y, zero),
        (-6 * _D * x * y, 3 * _D * (yy - xx), zero),
        (_E * y * z, _E * x * z, _E * x * y),
        (2 * _F * x * y, _F * (xx + 3 * yy - 4 * zz), -8 * _F * y * z),
        (-6 * _G * x * z, -6 * _G * y * z, 3 * _G * (2 * zz - xx - yy)),
        (_F * (3 * xx + yy - 4 * zz), 2 * _F * x * y, -8 * _F * x * z),
        (_E * x * z, -_E * y * z, _E / 2 * (xx - yy)),
        (3 * _D * (yy - xx), 6 * _D * x * y, zero),
    )
