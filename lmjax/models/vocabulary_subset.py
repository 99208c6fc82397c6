"""Fine-tuning only the token embeddings that a task's texts use, so that a step does not pass over the whole table."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.core import Tracer

from lmjax.common.arrays import AnyArray, Params

PART = "tuned"
"""The subset's key in the weights. Under it, "rows" has its token ids, sorted, and "table" their embeddings.

Both may end in zeros, as padding.
"""
_TABLE_PATHS = (("words", "tokens"), ("encoder", "tokens"), ("encoder", "embeddings", "tokens"))


def table_path(weights: Params) -> tuple[str, ...] | None:
    """Returns the path of the token embeddings. A model under a task's head has at most one such table."""
    flat_weights = flatten_dict(weights)
    for path in _TABLE_PATHS:
        if path in flat_weights:
            return path
    return None


def with_table(weights: Params, table: object) -> Params:
    """Returns the weights without the subset, and with `table` as their token embeddings."""
    model_weights = {part: value for part, value in weights.items() if part != PART}
    return unflatten_dict(flatten_dict(model_weights) | {table_path(model_weights): table})


def extract_rows(weights: Params, rows: np.ndarray, size: int) -> Params:
    """Returns the weights with a copy of these rows of the token embeddings added as the subset, padded to `size`."""
    table = _full_table(weights)
    pad: Callable[..., AnyArray] = jnp.pad
    if not isinstance(table, Tracer):
        # A pretrained table is indexed on the host, or a traced program would hold all of it as a constant.
        table = np.asarray(table)
        pad = np.pad
    padding = (0, size - len(rows))
    return weights | {PART: {"rows": np.pad(rows, padding), "table": pad(table[rows], [padding, (0, 0)])}}


def merge_rows(weights: Params) -> Params:
    """Returns the weights with the subset, if there is one, written back into the token embeddings."""
    if PART not in weights:
        return weights
    subset = weights[PART]
    return with_table(weights, _set_rows(_full_table(weights), subset["rows"], subset["table"]))


@jax.jit
def _set_rows(table: AnyArray, rows: AnyArray, values: AnyArray) -> AnyArray:
    is_padding = (rows == 0) & (jnp.arange(len(rows)) > 0)
    return jnp.asarray(table).at[jnp.where(is_padding, len(table), rows)].set(values, mode="drop")


def _full_table(weights: Params) -> AnyArray:
    return flatten_dict(weights)[table_path(weights)]
