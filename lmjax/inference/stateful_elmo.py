"""ELMo on texts that follow one another, as AllenNLP and bilm-tf read them."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import Array, Params
from lmjax.models.elmo import Elmo
from lmjax.models.elmo_config import Carry
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.word_tokenizer import BOS_BYTE, EOS_BYTE

_CHUNK_TOKENS = 64


class StatefulElmo:
    """Runs ELMo so that each LSTM starts each text from its state after the text before.

    Both directions take the texts in the order given. The backward LSTM reads each single text from its end.
    """

    def __init__(self, encoder: Elmo) -> None:
        self._encoder = encoder
        self._run_chunk = jax.jit(nn.apply(_run_chunk, encoder))

    def __call__(self, params: Params, texts: Sequence[TokenSequence]) -> list[Float[np.ndarray, "token layer width"]]:
        """Returns the hidden states of each text."""
        if not texts:
            return []
        lengths = np.array([len(text.ids) for text in texts])
        ends = np.cumsum(lengths)
        starts = ends - lengths
        num_tokens = ends[-1]
        spellings = np.concatenate([np.asarray(text.spellings) for text in texts])
        spellings[starts, 0] = BOS_BYTE
        spellings[ends - 1, 0] = EOS_BYTE
        # This permutation reverses each text in its place, and is its own inverse.
        reversed_order = np.repeat(starts + ends - 1, lengths) - np.arange(num_tokens)
        by_direction = np.stack([spellings, spellings[reversed_order]])
        by_direction = np.pad(by_direction, ((0, 0), (0, -num_tokens % _CHUNK_TOKENS), (0, 0)))

        carry = self._encoder.config.initial_carry(1)
        outputs = []
        for start in range(0, num_tokens, _CHUNK_TOKENS):
            chunk = by_direction[:, start : start + _CHUNK_TOKENS]
            hidden_states, carry = self._run_chunk({"params": params}, chunk, carry)
            outputs.append(np.asarray(hidden_states))
        forward, backward = np.concatenate(outputs, axis=1)
        both = np.concatenate([forward[:num_tokens], backward[reversed_order]], axis=-1)
        return np.split(both, ends[:-1])


def _run_chunk(
    encoder: Elmo, spellings: Int[Array, "direction token byte"], carry: Carry
) -> tuple[Float[Array, "direction token layer projection"], Carry]:
    forward, backward = encoder.characters(spellings)[:, :, None]  # The LSTMs take [token, row, width], with one row.
    keeps_state = jnp.ones((_CHUNK_TOKENS, 1), bool)
    layers, carry = encoder.run_lstms((forward, backward), (keeps_state, keeps_state), carry)
    return jnp.concatenate([jnp.stack(layer) for layer in layers], axis=2), carry
