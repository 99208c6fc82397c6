"""Training only the rows of a table of tokens that a task's texts reach, so that a step does not pass over the rest."""

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.core import Tracer

from lmjax.common.arrays import AnyArray, Params

PART = "tuned"
"""It has the `rows` in rising order, and their own `table`."""
_TABLES = (("words", "tokens"), ("encoder", "tokens"), ("encoder", "embeddings", "tokens"))


def table_path(weights: Params) -> tuple[str, ...] | None:
    """A model under a task's head has at most one such table."""
    return next(filter(flatten_dict(weights).__contains__, _TABLES), None)


def with_table(weights: Params, table: object) -> Params:
    plain = {part: value for part, value in weights.items() if part != PART}
    return unflatten_dict(flatten_dict(plain) | {table_path(plain): table})


def extract_rows(weights: Params, rows: np.ndarray) -> Params:
    """A given table is cut on the host, or a traced program would hold all of it as a constant."""
    table = _table(weights)
    return weights | {PART: {"rows": rows, "table": (table if isinstance(table, Tracer) else np.asarray(table))[rows]}}


def merge_rows(weights: Params) -> Params:
    """The weights with the tuned rows back in their places."""
    if PART not in weights:
        return weights
    return with_table(weights, jnp.asarray(_table(weights)).at[weights[PART]["rows"]].set(weights[PART]["table"]))


def _table(weights: Params) -> AnyArray:
    return flatten_dict(weights)[table_path(weights)]
