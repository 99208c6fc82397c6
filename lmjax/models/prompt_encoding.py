"""Runs the encoder of an encoder-decoder on a batch of prompts without computing their padding.

A batch for generation has one prompt in each row, and one of a few row lengths, so about a third of it is padding.
Here the prompts are packed within the compiled program, and a loop encodes only as many rows as they fill.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Float

from lmjax.common.arrays import Array, Inputs

_PACKED_LENGTH = 128
_PACKED_ROWS = 4  # in each turn of the loop


def gains_from_packing(prompts: Inputs) -> bool:
    """Returns whether several prompts fit a packed row, and there are enough for several turns of the loop."""
    num_prompts, length = prompts.ids.shape
    return 2 * length <= _PACKED_LENGTH and num_prompts * length > 2 * _PACKED_ROWS * _PACKED_LENGTH


def encode_packed(
    encode: Callable[[Inputs], Float[Array, "row token width"]], prompts: Inputs, width: int
) -> Float[Array, "prompt token width"]:
    """Returns the same as `encode(prompts)` at the prompts' tokens. Each prompt is padded only to the longest."""
    prompts = jax.tree.map(jnp.asarray, prompts)
    lengths = (prompts.segments > 0).sum(axis=1)
    longest = jnp.maximum(lengths.max(), 1)
    prompts_per_row = _PACKED_LENGTH // longest
    num_prompts = len(lengths)
    num_used = jnp.where(lengths > 0, jnp.arange(1, num_prompts + 1), 0).max()  # The rows after these are padding.
    slots, columns = jnp.divmod(jnp.arange(_PACKED_LENGTH), longest)

    def encode_rows(turn: Array, hidden_states: Array) -> Array:
        rows = turn * _PACKED_ROWS + jnp.arange(_PACKED_ROWS)[:, None]
        # This is the prompt in each packed column. An index past the last reads zeros, and what it writes is dropped.
        indices = jnp.where(slots < prompts_per_row, rows * prompts_per_row + slots, num_prompts)
        packed = jax.tree.map(lambda field: field.at[indices, columns].get(mode="fill", fill_value=0), prompts)
        packed = packed._replace(segments=packed.segments * (slots + 1))
        return hidden_states.at[indices, columns].set(encode(packed), mode="drop")

    num_turns = -(-num_used // (_PACKED_ROWS * prompts_per_row))
    return jax.lax.fori_loop(0, num_turns, encode_rows, jnp.zeros((*prompts.ids.shape, width)))
