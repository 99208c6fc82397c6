"""A table's row as one SIMD value, for numba kernels.

numba's own loops learn the width at run time, and so spend most of a short row on overlap checks and remainders.
Here the width is part of the table's type, and LLVM keeps a row in registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_FLOAT, _INT, _BYTES = ir.FloatType(), ir.IntType(32), ir.IntType(8).as_pointer()
_CACHE_LINE = 64


def as_rows(table: np.ndarray) -> np.ndarray:
    """A view of a float32 `[row, width]` table, for the functions here. They check no index."""
    return table.view(np.dtype([("row", np.float32, table.shape[1:])]))[:, 0]


class _Row(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Row({width})")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Row) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.width))


def _row_of(table: Any) -> _Row:
    return _Row(table.dtype.size // 4)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.get_value_type(_row_of(signature.args[0]))
    return builder.bitcast(builder.gep(data, [arguments[1]]), row.as_pointer())


def _spread(builder: Any, number: Any, like: Any) -> Any:
    first = builder.insert_element(like(ir.Undefined), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, like.count)(None))


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


@intrinsic
def zeros(_: Any, table: Any) -> Any:
    return _row_of(table)(table), lambda context, builder, signature, _: context.get_constant_null(_row_of(table))


@intrinsic
def load(_: Any, table: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _row_of(table)(table, types.intp), emit


@intrinsic
def store(_: Any, table: Any, index: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(table, types.intp, row), emit


@intrinsic
def prefetch(_: Any, table: Any, index: Any) -> Any:
    """Starts to fetch a row that will soon be written."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, size = builder.bitcast(_address(context, builder, signature, arguments), _BYTES), table.dtype.size
        for offset in [*range(0, size - 1, _CACHE_LINE), size - 1]:
            line = builder.gep(start, [_INT(offset)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [line, _INT(1), _INT(3), _INT(1)])

    return types.void(table, types.intp), emit


@intrinsic
def add(_: Any, row: Any, scale: Any, other: Any) -> Any:
    """`row + scale * other`"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        base, number, term = arguments
        scaled = builder.fmul(_spread(builder, number, term.type), term, flags=["contract"])
        return builder.fadd(base, scaled, flags=["contract"])

    return row(row, types.float32, other), emit


@intrinsic
def dot(_: Any, row: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = ["reassoc", "contract", "nsz"]
        terms = [_FLOAT(-0.0), builder.fmul(*arguments, flags=flags)]
        return _call(builder, f"llvm.vector.reduce.fadd.v{row.width}f32", _FLOAT, terms, fastmath=flags)

    return types.float32(row, other), emit
