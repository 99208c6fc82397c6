"""numba intrinsics that treat a row of an embedding table as one SIMD value.

numba's own loops learn the width at run time, and so spend most of a short row on overlap checks and remainders.
Here the width is part of the table's type, and LLVM keeps a row in registers.

Each intrinsic is called with its arguments' numba types, and returns its signature and a function that emits LLVM IR.
numba's cache does not see changes to this file. After one, touch the kernels that use it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_BYTE_POINTER = ir.IntType(8).as_pointer()
_FLOAT_BYTES = 4
_LANES = 16
_CACHE_LINE_BYTES = 64
_FAST_MATH = ["reassoc", "contract", "nsz"]
intrinsic: Any = extending.intrinsic  # Callers leave out the first argument, which the type checker cannot know.


def as_rows(table: np.ndarray) -> np.ndarray:
    """Returns the view of a float32 `[row, width]` table that the intrinsics take. They do not check indices."""
    return table.view(np.dtype([("row", np.float32, table.shape[1:])]))[:, 0]


class _RowType(types.Type):
    """The numba type of a row, held as vectors whose sizes are powers of two. LLVM splits any other at each branch."""

    def __init__(self, table: Any) -> None:
        width = table.dtype.size // _FLOAT_BYTES
        sizes = [_LANES] * (width // _LANES) + [size for size in (8, 4, 2, 1) if width & size]
        self.layout = ir.LiteralStructType([ir.VectorType(_FLOAT, size) for size in sizes])
        super().__init__(f"Row({width})")


@register_model(_RowType)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row_type: _RowType) -> None:
        super().__init__(manager, row_type, row_type.layout)


@intrinsic
def zeros(_: Any, table: Any) -> Any:
    """Returns a row of zeros as wide as the table."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _RowType(table).layout(None)

    return _RowType(table)(table), emit


@intrinsic
def load(_: Any, table: Any, index: Any) -> Any:
    """Returns `table[index]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _vector_addresses(context, builder, table, arguments)
        vectors = [builder.load(address, align=_FLOAT_BYTES, typ=vector_type) for address, vector_type in addresses]
        return cgutils.pack_struct(builder, vectors)

    return _RowType(table)(table, types.intp), emit


@intrinsic
def store(_: Any, table: Any, index: Any, row: Any) -> Any:
    """Sets `table[index] = row`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _vector_addresses(context, builder, table, arguments)
        for vector, (address, _) in zip(_unpack(builder, arguments[2]), addresses, strict=True):
            builder.store(vector, address, align=_FLOAT_BYTES)

    return types.void(table, types.intp, row), emit


@intrinsic
def prefetch(_: Any, table: Any, index: Any) -> Any:
    """Starts to fetch `table[index]` into the cache, for writing."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = _row_address(context, builder, table, arguments)
        last_byte = table.dtype.size - 1
        options = [_INT(1), _INT(3), _INT(1)]  # for writing; into every level of the cache; data, not instructions
        for offset in [*range(0, last_byte, _CACHE_LINE_BYTES), last_byte]:
            _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [builder.gep(start, [_INT(offset)]), *options])

    return types.void(table, types.intp), emit


@intrinsic
def add(_: Any, row: Any, scale: Any, other: Any) -> Any:
    """Returns `row + scale * other`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row_value, scale_value, other_value = arguments
        scale_vector = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), scale_value, _INT(0))
        sums = []
        for left, right in zip(_unpack(builder, row_value), _unpack(builder, other_value), strict=True):
            broadcast_scale = _select_lanes(builder, scale_vector, [0] * right.type.count)
            product = builder.fmul(broadcast_scale, right, flags=_FAST_MATH)
            sums.append(builder.fadd(left, product, flags=_FAST_MATH))
        return cgutils.pack_struct(builder, sums)

    return row(row, types.float32, other), emit


@intrinsic
def dot(_: Any, row: Any, other: Any) -> Any:
    """Returns the dot product of two rows."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row_value, other_value = arguments
        total = ir.VectorType(_FLOAT, _LANES)(None)
        for left, right in zip(_unpack(builder, row_value), _unpack(builder, other_value), strict=True):
            product = builder.fmul(left, right, flags=_FAST_MATH)
            zero_padded = _select_lanes(builder, product, [min(lane, left.type.count) for lane in range(_LANES)])
            total = builder.fadd(total, zero_padded, flags=_FAST_MATH)
        reduce_add = f"llvm.vector.reduce.fadd.v{_LANES}f32"
        return _call_llvm(builder, reduce_add, _FLOAT, [_FLOAT(0), total], fastmath=_FAST_MATH)

    return types.float32(row, other), emit


def _row_address(context: Any, builder: Any, table_type: Any, arguments: Any) -> Any:
    """Emits a byte pointer to a row. The first two `arguments` are the table and the row's index."""
    table, index = arguments[:2]
    data = context.make_array(table_type)(context, builder, table).data
    return builder.bitcast(builder.gep(data, [index]), _BYTE_POINTER)


def _vector_addresses(context: Any, builder: Any, table_type: Any, arguments: Any) -> Iterator[tuple[Any, Any]]:
    """Yields the address and the LLVM type of each of a row's vectors."""
    start = _row_address(context, builder, table_type, arguments)
    offset = 0
    for vector_type in _RowType(table_type).layout.elements:
        yield builder.bitcast(builder.gep(start, [_INT(offset)]), vector_type.as_pointer()), vector_type
        offset += _FLOAT_BYTES * vector_type.count


def _unpack(builder: Any, row: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, row, len(row.type.elements))


def _select_lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """Emits `vector[lanes]`, where the lane one past the vector's end reads as 0."""
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(_INT, len(lanes))(lanes))


def _call_llvm(builder: Any, name: str, return_type: Any, arguments: list[Any], **options: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments, **options)
