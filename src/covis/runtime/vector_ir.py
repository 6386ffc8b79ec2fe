"""LLVM's portable vectors as Numba types, with their operators, and the tools that `lanes` and `wide` are made with."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

INT, FLOAT = ir.IntType(32), ir.FloatType()
_FAST = ("contract", "nsz")


class Vector(types.Type):
    """float32 values, or the mask that comparing them gives."""

    def __init__(self, width: int, is_mask: bool = False) -> None:
        super().__init__(f"{'mask' if is_mask else 'lanes'}{width}")
        self.width, self.llvm = width, ir.VectorType(ir.IntType(1) if is_mask else FLOAT, width)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


def width_of(*kinds: Any) -> int:
    """Of the vectors among these types, or 0 if there are none."""
    return max(kind.width if isinstance(kind, Vector) else 0 for kind in kinds)


def integers(values: Iterable[int]) -> Any:
    values = list(values)
    return ir.VectorType(INT, len(values))(values)


def shuffle(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    return builder.shuffle_vector(first, second, integers(order))


def repeated(builder: Any, value: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, width)(None), value, INT(0))
    return shuffle(builder, single, single, [0] * width)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def lowering(build: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for `build(builder, *vectors)`, with plain numbers copied to every lane."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width = width_of(signature.return_type, *signature.args)
        vectors = [
            value if width_of(kind) else repeated(builder, context.cast(builder, value, kind, types.float32), width)
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return build(builder, *vectors)

    return lower


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, element: Any) -> Any:
    if kind.dtype != types.float32 or kind.layout != "C":
        raise TypeError(f"lanes need a C-contiguous float32 array, not {kind}")
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), element.as_pointer())


def constructors(width: int) -> tuple[Any, Any, Any]:
    """`load`, `spread` and `counting_from`, for vectors of this width."""
    kind = Vector(width)

    @intrinsic
    def load(typing: Any, array: Any, offset: Any) -> Any:
        """Consecutive values, from a flat offset."""

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(address(context, builder, array, arguments[0], arguments[1], kind.llvm), align=4)

        return kind(array, types.intp), lower

    count = lowering(lambda builder, x: builder.fadd(x, kind.llvm([float(lane) for lane in range(width)])))
    return (
        load,
        intrinsic(lambda typing, x: (kind(x), lowering(lambda builder, x: x))),
        intrinsic(lambda typing, x: (kind(x), count)),
    )


def _define_operator(function: Any, gives_mask: bool, build: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        return Vector(width, gives_mask) if (width := width_of(left, right)) else None

    type_callable(function)(lambda context: typer)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(lowering(build))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_operator(_function, False, lambda b, x, y, op=_instruction: getattr(b, op)(x, y, flags=_FAST))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_operator(getattr(operator, _name), True, lambda b, x, y, op=_symbol: b.fcmp_ordered(op, x, y))
_define_operator(operator.and_, True, lambda b, x, y: b.and_(x, y))
