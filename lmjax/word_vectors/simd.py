"""A table's row as one SIMD value, for numba kernels.

numba's own loops learn the width at run time, and so spend most of a short row on overlap checks and remainders.
Here the width is part of the table's type, and LLVM keeps a row in registers.

numba's cache does not see changes to this file. After one, touch the kernels that use it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

_FLOAT, _INT, _BYTES = ir.FloatType(), ir.IntType(32), ir.IntType(8).as_pointer()
_LANES, _CACHE_LINE = 16, 64
_FLAGS = ["reassoc", "contract", "nsz"]
intrinsic: Any = extending.intrinsic  # its callers leave out the first argument, which the type checker cannot know


def as_rows(table: np.ndarray) -> np.ndarray:
    """A view of a float32 `[row, width]` table, for the functions here. They check no index."""
    return table.view(np.dtype([("row", np.float32, table.shape[1:])]))[:, 0]


class _Row(types.Type):
    """Held in pieces whose sizes are powers of two. LLVM takes any other vector apart at each branch."""

    def __init__(self, table: Any) -> None:
        width = table.dtype.size // 4
        sizes = [_LANES] * (width // _LANES) + [size for size in (8, 4, 2, 1) if width & size]
        self.layout = ir.LiteralStructType([ir.VectorType(_FLOAT, size) for size in sizes])
        super().__init__(f"Row({width})")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Row) -> None:
        super().__init__(manager, kind, kind.layout)


def _start(context: Any, builder: Any, table: Any, arguments: Any) -> Any:
    data = context.make_array(table)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _BYTES)


def _addresses(context: Any, builder: Any, table: Any, arguments: Any) -> Iterator[tuple[Any, Any]]:
    start, offset = _start(context, builder, table, arguments), 0
    for piece in _Row(table).layout.elements:
        yield builder.bitcast(builder.gep(start, [_INT(offset)]), piece.as_pointer()), piece
        offset += 4 * piece.count


def _pieces(builder: Any, row: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, row, len(row.type.elements))


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """Those lanes of the vector. One past its end is 0."""
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(_INT, len(lanes))(lanes))


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


@intrinsic
def zeros(_: Any, table: Any) -> Any:
    return _Row(table)(table), lambda context, builder, signature, arguments: _Row(table).layout(None)


@intrinsic
def load(_: Any, table: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pieces = [builder.load(at, align=4, typ=kind) for at, kind in _addresses(context, builder, table, arguments)]
        return cgutils.pack_struct(builder, pieces)

    return _Row(table)(table, types.intp), emit


@intrinsic
def store(_: Any, table: Any, index: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        places = _addresses(context, builder, table, arguments)
        for piece, (at, _) in zip(_pieces(builder, arguments[2]), places, strict=True):
            builder.store(piece, at, align=4)

    return types.void(table, types.intp, row), emit


@intrinsic
def prefetch(_: Any, table: Any, index: Any) -> Any:
    """Starts to fetch a row that will soon be written."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, size = _start(context, builder, table, arguments), table.dtype.size
        for offset in [*range(0, size - 1, _CACHE_LINE), size - 1]:
            line = builder.gep(start, [_INT(offset)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [line, _INT(1), _INT(3), _INT(1)])

    return types.void(table, types.intp), emit


@intrinsic
def add(_: Any, row: Any, scale: Any, other: Any) -> Any:
    """`row + scale * other`"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), arguments[1], _INT(0))
        sums = [
            builder.fadd(a, builder.fmul(_pick(builder, number, [0] * b.type.count), b, flags=_FLAGS), flags=_FLAGS)
            for a, b in zip(_pieces(builder, arguments[0]), _pieces(builder, arguments[2]), strict=True)
        ]
        return cgutils.pack_struct(builder, sums)

    return row(row, types.float32, other), emit


@intrinsic
def dot(_: Any, row: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = ir.VectorType(_FLOAT, _LANES)(None)
        for a, b in zip(*(_pieces(builder, argument) for argument in arguments), strict=True):
            lanes = [min(lane, a.type.count) for lane in range(_LANES)]
            total = builder.fadd(total, _pick(builder, builder.fmul(a, b, flags=_FLAGS), lanes), flags=_FLAGS)
        return _call(builder, f"llvm.vector.reduce.fadd.v{_LANES}f32", _FLOAT, [_FLOAT(0), total], fastmath=_FLAGS)

    return types.float32(row, other), emit
