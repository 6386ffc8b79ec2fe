"""Sixteen lanes: one AVX-512 register, two of AVX2 or four of NEON, and one cache line.

All that `runtime.lanes` does to eight values, it does to these too.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float32
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from covis.runtime.vector_ir import FLOAT, INT, Vector, address, call, constructors, integers, repeated, shuffle

WIDTH = 16
_WIDE = Vector(WIDTH)
_DISTANCES = 8, 4, 2, 1

load, spread, counting_from = constructors(WIDTH)


def aligned(*shape: int) -> Float32[np.ndarray, "*shape"]:
    """Uninitialised values that start on a cache line, as torch's do and NumPy's do not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def _first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", integers(range(WIDTH)), repeated(builder, builder.trunc(count, INT), WIDTH))


def _lanes_within(builder: Any, count: Any) -> list[Any]:
    last = builder.sub(count, count.type(1))
    return [call(builder, "llvm.smin.i64", last.type, last, last.type(lane)) for lane in range(WIDTH)]


@intrinsic
def load_first(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """As `load`, but only the first `count` lanes touch memory. The rest are zero."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = address(context, builder, array, arguments[0], arguments[1], _WIDE.llvm)
        mask = _first(builder, arguments[2])
        return call(builder, "llvm.masked.load.v16f32.p0", _WIDE.llvm, source, INT(4), mask, _WIDE.llvm(None))

    return _WIDE(array, types.intp, types.intp), lower


@intrinsic
def store_first(typing: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = address(context, builder, array, arguments[0], arguments[1], _WIDE.llvm)
        mask = _first(builder, arguments[2])
        call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), arguments[3], target, INT(4), mask)

    return types.none(array, types.intp, types.intp, _WIDE), lower


@intrinsic
def load_spaced(typing: Any, array: Any, offset: Any, count: Any, step: Any) -> Any:
    """`count` values that lie `step` apart. Further lanes repeat the last."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = address(context, builder, array, arguments[0], arguments[1], FLOAT)
        result = _WIDE.llvm(None)
        for lane, inside in enumerate(_lanes_within(builder, arguments[2])):
            value = builder.load(builder.gep(start, [builder.mul(inside, arguments[3])]))
            result = builder.insert_element(result, value, INT(lane))
        return result

    return _WIDE(array, types.intp, types.intp, types.intp), lower


def _exchange(builder: Any, first: Any, second: Any, distance: int) -> tuple[Any, Any]:
    """One step of a transposition: the first's runs of `distance` lanes at odd places, for the second's at even."""
    low = [lane + (WIDTH - distance) * bool(lane & distance) for lane in range(WIDTH)]
    return shuffle(builder, first, second, low), shuffle(builder, first, second, [lane + distance for lane in low])


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """As a square of runs: sixteen vectors exchange single lanes, and four exchange runs of four."""
    run = WIDTH // len(vectors)
    for distance in (distance for distance in _DISTANCES if distance >= run):
        for i in (i for i in range(len(vectors)) if not i * run & distance):
            j = i + distance // run
            vectors[i], vectors[j] = _exchange(builder, vectors[i], vectors[j], distance)
    return vectors


@intrinsic
def swap_quads(typing: Any, vectors: Any) -> Any:
    """Four rows of sixteen pixels as four blocks of 4×4, or the reverse."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_tuple(builder, vectors, _transposed(builder, cgutils.unpack_tuple(builder, arguments[0])))

    return vectors(vectors), lower


def _row_addresses(context: Any, builder: Any, kind: Any, table: Any, row: Any, count: Any) -> list[Any]:
    first = address(context, builder, kind, table, builder.mul(row, row.type(WIDTH)), _WIDE.llvm)
    return [builder.gep(first, [lane]) for lane in _lanes_within(builder, count)]


@intrinsic
def load_columns(typing: Any, table: Any, row: Any, count: Any) -> Any:
    """The sixteen columns of up to sixteen rows of a table. Lanes past `count` repeat the last."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = [builder.load(at, align=4) for at in _row_addresses(context, builder, table, *arguments)]
        return context.make_tuple(builder, signature.return_type, _transposed(builder, rows))

    return types.UniTuple(_WIDE, WIDTH)(table, types.intp, types.intp), lower


@intrinsic
def store_columns(typing: Any, table: Any, row: Any, count: Any, columns: Any) -> Any:
    """The inverse of `load_columns`. Columns that are not given become zero."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        given = cgutils.unpack_tuple(builder, arguments[3])
        rows = _transposed(builder, given + [_WIDE.llvm(None)] * (WIDTH - len(given)))
        places = _row_addresses(context, builder, table, *arguments[:3])
        for values, at in zip(rows[::-1], places[::-1], strict=True):  # The last row's own values come last.
            builder.store(values, at, align=4)

    return types.none(table, types.intp, types.intp, columns), lower


@intrinsic
def totals(typing: Any, vectors: Any) -> Any:
    """The sum of each of up to sixteen vectors, in the lane of its place."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, arguments[0])
        for distance in _DISTANCES:
            pairs = zip(sums[::2], [*sums[1::2], _WIDE.llvm(None)], strict=False)
            sums = [builder.fadd(*_exchange(builder, *pair, distance)) for pair in pairs]
        return shuffle(builder, sums[0], sums[0], [int(f"{lane:04b}"[::-1], 2) for lane in range(WIDTH)])

    return _WIDE(vectors), lower


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line at a flat offset. Any offset is harmless."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = address(context, builder, array, arguments[0], arguments[1], FLOAT)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT(0), INT(3), INT(1))

    return types.none(array, types.intp), lower


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set. There must be one."""
    return types.int64(types.int64), lambda context, builder, signature, x: builder.cttz(x[0], cgutils.true_bit)
