"""`Lanes`: eight float32 values that Numba kernels treat as one number. `runtime.wide` makes sixteen.

Numba's own vectoriser gives up on short loops, gathers and reductions, which is most of a rasteriser or a plane
sweep. These are LLVM's portable vectors, so one source becomes AVX, SSE or NEON code. Arithmetic and comparison
operators work between lanes and plain numbers. Nothing here checks bounds, and arrays must be C-contiguous float32.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from covis.runtime.kernels import inlined
from covis.runtime.vector_ir import (
    FLOAT,
    INT,
    Vector,
    address,
    call,
    constructors,
    integers,
    lowering,
    shuffle,
    width_of,
)

WIDTH = 8
LOG2_E = 1.4426950408889634
Lanes = Any
"""For annotations: the value exists only inside compiled code."""

load, spread, counting_from = constructors(WIDTH)


def _unary(build: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda typing, x: ((result or Vector(width_of(x) or WIDTH))(x), lowering(build)))


def _binary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, x, y: (Vector(width_of(x, y) or WIDTH)(x, y), lowering(build)))


def _builtin(name: str) -> Any:
    return _unary(lambda b, x: call(b, f"llvm.{name}.v{x.type.count}f32", x.type, x))


def _lesser(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _fold(builder: Any, x: Any, combine: Callable[..., Any]) -> Any:
    distance = x.type.count
    while distance := distance // 2:
        x = combine(builder, x, shuffle(builder, x, x, [lane ^ distance for lane in range(x.type.count)]))
    return builder.extract_element(x, INT(0))


def _scale(builder: Any, x: Any, whole: Any) -> Any:
    """x · 2^whole, by adding to the exponent's bits."""
    shifts = integers([23] * x.type.count)
    exponent = builder.shl(builder.fptosi(whole, shifts.type), shifts)
    return builder.bitcast(builder.add(builder.bitcast(x, shifts.type), exponent), x.type)


def _exponent(builder: Any, x: Any) -> Any:
    shifts, bias = integers([23] * x.type.count), integers([127] * x.type.count)
    return builder.sitofp(builder.sub(builder.lshr(builder.bitcast(x, shifts.type), shifts), bias), x.type)


sqrt, floor, absolute = _builtin("sqrt"), _builtin("floor"), _builtin("fabs")
total = _unary(lambda b, x: _fold(b, x, lambda b, x, y: b.fadd(x, y)), types.float32)
least = _unary(lambda b, x: _fold(b, x, _lesser), types.float32)
any_lane = _unary(lambda b, x: call(b, f"llvm.vector.reduce.or.v{x.type.count}i1", ir.IntType(1), x), types.boolean)
as_bytes = _unary(lambda b, x: b.bitcast(b.fptoui(x, ir.VectorType(ir.IntType(8), WIDTH)), ir.IntType(64)), types.int64)
"""Eight whole numbers below 256 as one integer, the first in its lowest byte."""
# Both return their second argument where the first is NaN.
minimum = _binary(_lesser)
maximum = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
# The previous or next lane's value, continued from a neighbouring vector.
shift_up = _binary(lambda b, below, x: shuffle(b, below, x, range(x.type.count - 1, 2 * x.type.count - 1)))
shift_down = _binary(lambda b, x, above: shuffle(b, x, above, range(1, x.type.count + 1)))
add_to_exponent, _exponent_of = _binary(_scale), _unary(_exponent)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return Vector(mask.width)(mask, chosen, otherwise), lowering(lambda b, m, x, y: b.select(m, x, y))


@inlined
def exp2(x: Lanes) -> Lanes:
    """2ˣ for x up to 127, to a relative error of 3e-7 that vanishes at 0."""
    x = maximum(x, -125.0)
    whole = floor(x + 0.5)
    f = x - whole
    square = f * f
    power = (1 + 0.69314718 * f) + square * ((0.24022227 + 0.05550361 * f) + square * (0.00967222 + 0.00133909 * f))
    return add_to_exponent(power, whole)


@inlined
def log(x: Lanes) -> Lanes:
    """The natural logarithm of positive, normal numbers, to within 1e-7: the series of 2·artanh about a power of 2."""
    whole = _exponent_of(x * 2**0.5)
    near_one = add_to_exponent(x, 0 - whole)
    s = (near_one - 1) / (near_one + 1)
    square = s * s
    return whole * (1 / LOG2_E) + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], address(context, builder, array, arguments[0], arguments[1], value.llvm), align=4)

    return types.none(array, types.intp, value), lower


@intrinsic
def gather_quads(typing: Any, table: Any, rows: Any) -> Any:
    """The four columns of `table[rows]`, for whole row numbers below 2²⁴."""
    width = rows.width

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shifts = integers([2] * width)
        offsets = builder.shl(builder.fptosi(arguments[1], shifts.type), shifts)
        quads, quad = [], ir.VectorType(FLOAT, 4)
        for lane in range(width):
            offset = builder.zext(builder.extract_element(offsets, INT(lane)), ir.IntType(64))
            quads.append(builder.load(address(context, builder, table, arguments[0], offset, quad), align=4))
        while len(quads) > 4:  # Join each with the one four places on, until four vectors hold them all.
            firsts = [index for index in range(len(quads)) if index % 8 < 4]
            quads = [shuffle(builder, quads[i], quads[i + 4], range(2 * quads[i].type.count)) for i in firsts]

        def in_each_quad(first: Any, second: Any, order: list[int]) -> Any:
            lanes = [start + index % 4 + index // 4 * width for start in range(0, width, 4) for index in order]
            return shuffle(builder, first, second, lanes)

        columns = []
        for interleave in ([0, 4, 1, 5], [2, 6, 3, 7]):
            halves = in_each_quad(quads[0], quads[1], interleave), in_each_quad(quads[2], quads[3], interleave)
            columns += [in_each_quad(*halves, pick) for pick in ([0, 1, 4, 5], [2, 3, 6, 7])]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(rows, 4)(table, rows), lower
