"""3-vectors as tuples, whose parts are lanes or plain numbers."""

from covis.runtime.kernels import inlined
from covis.runtime.lanes import Lanes

Vector = tuple[Lanes, Lanes, Lanes]


@inlined
def inner[Part: (Lanes, float)](a: tuple[Part, Part, Part], b: tuple[Part, Part, Part]) -> Part:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross[Part: (Lanes, float)](a: tuple[Part, Part, Part], b: tuple[Part, Part, Part]) -> tuple[Part, Part, Part]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inlined
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inlined
def scale[Part: (Lanes, float)](factor: Part, a: tuple[Part, Part, Part]) -> tuple[Part, Part, Part]:
    return factor * a[0], factor * a[1], factor * a[2]


@inlined
def mix(p: Lanes, a: Vector, q: Lanes, b: Vector) -> Vector:
    return p * a[0] + q * b[0], p * a[1] + q * b[1], p * a[2] + q * b[2]


@inlined
def apply(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return inner(rows[0], a), inner(rows[1], a), inner(rows[2], a)


@inlined
def apply_transposed(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return add(mix(a[0], rows[0], a[1], rows[1]), scale(a[2], rows[2]))
