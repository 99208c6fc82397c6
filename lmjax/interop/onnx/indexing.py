"""The ONNX nodes for JAX's gather and scatter, in the forms that indexing an array gives."""

from typing import Any

import numpy as np

from lmjax.interop.onnx.graph import Graph, Value
from lmjax.interop.onnx.quantization import is_quantized_table, look_up_quantized


def gather(graph: Graph, equation: Any, operand: Value, indices: Value) -> Value:
    """Picks one position on each indexed axis. An index that is out of range is clamped."""
    numbers = equation.params["dimension_numbers"]
    slice_sizes = equation.params["slice_sizes"]
    shape = equation.invars[0].aval.shape
    index_shape = equation.invars[1].aval.shape
    indexed_axes = list(numbers.start_index_map)
    batch_axes = list(numbers.operand_batching_dims)
    whole_axes = [axis for axis in range(len(shape)) if axis not in indexed_axes + batch_axes]
    if any(slice_sizes[axis] != shape[axis] for axis in whole_axes):
        raise NotImplementedError("a gather of partial slices")
    if len(index_shape) == 1:
        return _gather_one_slice(graph, equation, operand, indices)
    if sorted(indexed_axes) != list(numbers.collapsed_slice_dims):
        raise NotImplementedError("a gather of slices")

    last_indices = graph.sizes([shape[axis] - 1 for axis in indexed_axes])
    indices = graph.op("Max", graph.op("Min", graph.cast(indices, np.int64), last_indices), np.int64(0))
    index_batch_axes = list(numbers.start_indices_batching_dims)
    index_order = index_batch_axes + [axis for axis in range(len(index_shape) - 1) if axis not in index_batch_axes]
    if indexed_axes == [0] and not batch_axes:
        rows = graph.op("Squeeze", indices, graph.sizes([-1]))
        if is_quantized_table(operand, graph):
            picked = look_up_quantized(graph, operand, rows)
        else:
            picked = graph.op("Gather", operand, rows)
    else:
        operand = graph.transpose(operand, batch_axes + indexed_axes + whole_axes)
        indices = graph.transpose(indices, [*index_order, len(index_order)])
        picked = graph.op("GatherND", operand, indices, batch_dims=len(batch_axes))

    # `picked` has the axes of the indices first, and then `whole_axes`. JAX puts the latter at `offset_dims`.
    output_rank = len(index_order) + len(whole_axes)
    index_places = [axis for axis in range(output_rank) if axis not in numbers.offset_dims]
    places = [index_places[axis] for axis in index_order] + list(numbers.offset_dims)
    return graph.transpose(picked, np.argsort(places).tolist())


def _gather_one_slice(graph: Graph, equation: Any, operand: Value, starts: Value) -> Value:
    """Converts a gather with one vector of start indices, which JAX emits to slice an array of dynamic shape."""
    axes = equation.params["dimension_numbers"].start_index_map
    sizes = graph.sizes([equation.params["slice_sizes"][axis] for axis in axes])
    starts = graph.cast(starts, np.int64)
    sliced = graph.op("Slice", operand, starts, graph.op("Add", starts, sizes), graph.sizes(axes))
    return graph.reshape(sliced, equation.outvars[0].aval.shape)


def scatter(reduction: str, graph: Graph, equation: Any, operand: Value, indices: Value, updates: Value) -> Value:
    """Reduces each row's tokens into numbered groups, as `jax.ops.segment_sum` does under a `vmap` over the rows."""
    numbers = equation.params["dimension_numbers"]
    update_shape = equation.invars[2].aval.shape
    is_by_row = numbers.operand_batching_dims == numbers.scatter_indices_batching_dims == (0,)
    feature_axes = tuple(range(2, len(update_shape)))
    is_by_token = numbers.inserted_window_dims == (1,) and numbers.update_window_dims == feature_axes
    if not (is_by_row and is_by_token):
        raise NotImplementedError("a scatter")
    groups = graph.reshape(indices, [*update_shape[:2], *[1] * len(feature_axes)])
    groups = graph.op("Expand", groups, graph.sizes(update_shape))
    return graph.op("ScatterElements", operand, groups, updates, axis=1, reduction=reduction)
