"""ELMo on texts that follow one another, as AllenNLP and bilm-tf read them."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Array, Params
from lmjax.models.elmo import Carry, Elmo
from lmjax.tokenizers.tokenizer import TokenSequence
from lmjax.tokenizers.word_tokenizer import BOS_BYTE, EOS_BYTE

_CHUNK = 64


class StatefulElmo:
    """Both directions take the texts in the order given, and start each from the state after the one before."""

    def __init__(self, encoder: Elmo) -> None:
        self._encoder, self._read = encoder, jax.jit(nn.apply(_read, encoder))

    def __call__(self, params: Params, texts: Sequence[TokenSequence]) -> list[np.ndarray]:
        """`[token, layer, width]` for each text."""
        if not texts:
            return []
        ends = np.cumsum([len(text.ids) for text in texts])
        starts = np.concatenate([[0], ends[:-1]])
        spellings = np.concatenate([np.asarray(text.spellings) for text in texts])
        spellings[starts, 0], spellings[ends - 1, 0] = BOS_BYTE, EOS_BYTE
        mirrored = np.repeat(starts + ends - 1, ends - starts) - np.arange(ends[-1])
        ways = np.pad(np.stack([spellings, spellings[mirrored]]), ((0, 0), (0, -ends[-1] % _CHUNK), (0, 0)))
        carry, parts = self._encoder.config.initial_carry(1), []
        for chunk in np.split(ways, ways.shape[1] // _CHUNK, axis=1):
            layers, carry = self._read({"params": params}, chunk, carry)
            parts.append(np.asarray(layers))
        forward, backward = np.concatenate(parts, axis=1)
        return np.split(np.concatenate([forward[: ends[-1]], backward[mirrored]], axis=-1), ends[:-1])


def _read(encoder: Elmo, spellings: Array, carry: Carry) -> tuple[Array, Carry]:
    forward, backward = encoder.characters(spellings)[:, :, None]
    joined = jnp.ones((_CHUNK, 1), bool)
    layers, carry = encoder.run_lstms((forward, backward), (joined, joined), carry)
    return jnp.concatenate([jnp.stack(layer) for layer in layers], axis=2), carry
