"""`Lanes`: eight float32 values that Numba kernels treat as one number.

Numba's own vectoriser gives up on short loops, gathers and reductions, which is most of a rasteriser or a plane
sweep. These are LLVM's portable vectors, so one source becomes AVX, SSE or NEON code. Arithmetic and comparison
operators work between lanes and plain numbers. Nothing here checks bounds, and arrays must be C-contiguous float32.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from covis.runtime.kernels import inlined

WIDTH = 8
LOG2_E = 1.4426950408889634
Lanes = Any
"""For annotations: the value exists only inside compiled code."""

_INT = ir.IntType(32)
_FLOATS, _INTS, _BITS = (ir.VectorType(element, WIDTH) for element in (ir.FloatType(), _INT, ir.IntType(1)))
_FAST = ("contract", "nsz")


class _VectorType(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name)


_lanes, _mask = _VectorType("lanes"), _VectorType("lane_mask")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else _BITS)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(order)), order))


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _VectorType):
        return value
    single = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), _INT(0))
    return _shuffle(builder, single, single, [0] * WIDTH)


def _lowering(build: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for `build(builder, *vectors)`, with plain numbers copied to every lane."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(
            builder, *(_widen(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True))
        )

    return lower


def _define_operator(function: Any, result: _VectorType, build: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        return result if isinstance(left, _VectorType) or isinstance(right, _VectorType) else None

    type_callable(function)(lambda context: typer)
    for operands in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *operands)(_lowering(build))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_operator(_function, _lanes, lambda b, x, y, op=_instruction: getattr(b, op)(x, y, flags=_FAST))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_operator(getattr(operator, _name), _mask, lambda b, x, y, op=_symbol: b.fcmp_ordered(op, x, y))
_define_operator(operator.and_, _mask, lambda b, x, y: b.and_(x, y))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _unary(result: Any, build: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, x: (result(x), _lowering(build)))


def _binary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, x, y: (_lanes(x, y), _lowering(build)))


def _lesser(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _fold(builder: Any, x: Any, combine: Callable[..., Any]) -> Any:
    for distance in (4, 2, 1):
        x = combine(builder, x, _shuffle(builder, x, x, [lane ^ distance for lane in range(WIDTH)]))
    return builder.extract_element(x, _INT(0))


spread = _unary(_lanes, lambda b, x: x)
sqrt = _unary(_lanes, lambda b, x: _call(b, "llvm.sqrt.v8f32", _FLOATS, x))
floor = _unary(_lanes, lambda b, x: _call(b, "llvm.floor.v8f32", _FLOATS, x))
absolute = _unary(_lanes, lambda b, x: _call(b, "llvm.fabs.v8f32", _FLOATS, x))
total = _unary(types.float32, lambda b, x: _fold(b, x, lambda b, x, y: b.fadd(x, y)))
least = _unary(types.float32, lambda b, x: _fold(b, x, _lesser))
any_lane = _unary(types.boolean, lambda b, x: _call(b, "llvm.vector.reduce.or.v8i1", ir.IntType(1), x))
counting_from = _unary(_lanes, lambda b, x: b.fadd(x, _FLOATS([float(lane) for lane in range(WIDTH)])))
# Both return their second argument where the first is NaN.
minimum = _binary(_lesser)
maximum = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
# The previous or next lane's value, continued from a neighbouring vector.
shift_up = _binary(lambda b, below, x: _shuffle(b, below, x, list(range(WIDTH - 1, 2 * WIDTH - 1))))
shift_down = _binary(lambda b, x, above: _shuffle(b, x, above, list(range(1, WIDTH + 1))))
_add_to_exponent = _binary(
    lambda b, x, n: b.bitcast(b.add(b.bitcast(x, _INTS), b.shl(b.fptosi(n, _INTS), _INTS([23] * WIDTH))), _FLOATS)
)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _lanes(mask, chosen, otherwise), _lowering(lambda b, m, x, y: b.select(m, x, y))


@inlined
def exp2(x: Lanes) -> Lanes:
    """2ˣ for x up to 127, to a relative error of 3e-7 that vanishes at 0."""
    x = maximum(x, -125.0)
    whole = floor(x + 0.5)
    f = x - whole
    square = f * f
    power = (1 + 0.69314718 * f) + square * ((0.24022227 + 0.05550361 * f) + square * (0.00967222 + 0.00133909 * f))
    return _add_to_exponent(power, whole)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, element: Any) -> Any:
    if kind.dtype != types.float32 or kind.layout != "C":
        raise TypeError(f"lanes need a C-contiguous float32 array, not {kind}")
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), element.as_pointer())


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """Consecutive values, from a flat offset."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, arguments[0], arguments[1], _FLOATS), align=4)

    return _lanes(array, types.intp), lower


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, arguments[0], arguments[1], _FLOATS), align=4)

    return types.none(array, types.intp, _lanes), lower


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` into the cache. Any index is harmless."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    return types.none(array, types.intp), lower


def _column_addresses(context: Any, builder: Any, kind: Any, table: Any, row: Any, column: Any) -> list[Any]:
    rows, columns = cgutils.unpack_tuple(builder, context.make_array(kind)(context, builder, table).shape)
    last = builder.sub(rows, rows.type(1))
    addresses = []
    for lane in range(WIDTH):
        wanted = builder.add(row, row.type(lane))
        inside = builder.select(builder.icmp_signed("<", wanted, last), wanted, last)
        offset = builder.add(builder.mul(inside, columns), column)
        addresses.append(_address(context, builder, kind, table, offset, ir.FloatType()))
    return addresses


@intrinsic
def load_column(typing: Any, table: Any, row: Any, column: Any) -> Any:
    """`table[row : row + WIDTH, column]`. Lanes past the end repeat the last row."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = _FLOATS(None)
        for lane, address in enumerate(_column_addresses(context, builder, table, *arguments)):
            result = builder.insert_element(result, builder.load(address), _INT(lane))
        return result

    return _lanes(table, types.intp, types.intp), lower


@intrinsic
def store_column(typing: Any, table: Any, row: Any, column: Any, value: Any) -> Any:
    """The inverse of `load_column`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for lane, address in enumerate(_column_addresses(context, builder, table, *arguments[:3])):
            builder.store(builder.extract_element(arguments[3], _INT(lane)), address)

    return types.none(table, types.intp, types.intp, _lanes), lower


@intrinsic
def gather_quads(typing: Any, table: Any, rows: Any) -> Any:
    """The four columns of `table[rows]`, for whole row numbers below 2²⁴."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        offsets = builder.shl(builder.fptosi(arguments[1], _INTS), _INTS([2] * WIDTH))
        quad = ir.VectorType(ir.FloatType(), 4)
        quads = []
        for lane in range(WIDTH):
            offset = builder.zext(builder.extract_element(offsets, _INT(lane)), ir.IntType(64))
            quads.append(builder.load(_address(context, builder, table, arguments[0], offset, quad), align=4))
        a, b, c, d = (_shuffle(builder, quads[lane], quads[lane + 4], list(range(WIDTH))) for lane in range(4))
        columns = []
        for interleave in ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]):
            halves = _shuffle(builder, a, b, interleave), _shuffle(builder, c, d, interleave)
            for pick in ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]):
                columns.append(_shuffle(builder, *halves, pick))
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(_lanes, 4)(table, _lanes), lower
