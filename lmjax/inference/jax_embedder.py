"""Computing each text's vector with a Flax encoder."""

from collections.abc import Iterable, Iterator

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Float, UInt32

from lmjax.common.arrays import Array, Inputs, Params
from lmjax.data.batching.inference_batches import slots_in_row
from lmjax.data.batching.packing import next_power_of_two
from lmjax.inference.embedding import Embedder, EmbeddingPlan
from lmjax.inference.jax_runner import JaxRunner
from lmjax.inference.static_pooling import mean_token_vectors
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.models.encoder_config import is_word_vectors
from lmjax.models.encoders import Encoder
from lmjax.models.pooling import encode_and_pool, mean_pool
from lmjax.models.sentence_embedding import EmbeddingLayers, l2_normalize
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tokenizers.static_tokenizer import StaticTokenizer
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID


class JaxEmbedder(Embedder):
    """Runs a Flax encoder over texts and pools its vectors. `config` is given for a sentence embedder."""

    def __init__(self, encoder: Encoder, tokenizer: Tokenizer, config: EmbedderConfig | None = None) -> None:
        super().__init__(encoder.config, tokenizer, config)
        self._encoder = encoder
        self._runner = JaxRunner(self.embed_rows, encoder.config.max_length)

    def embed_rows(
        self,
        weights: Params,
        inputs: Inputs,
        execution: ExecutionConfig,
        plan: EmbeddingPlan,
        dropout_keys: UInt32[Array, " row"] | None = None,
        max_segments: int | None = None,
    ) -> Float[Array, "row segment width"]:
        """Returns the vector of each text in a batch of packed rows. It is pure, and can be differentiated.

        `dropout_keys` turn on the encoder's dropout. `max_segments` is the most texts in a row. By default it is the
        number that inference packs into a row of this length.
        """
        embedding = plan.embedding
        max_segments = max_segments or slots_in_row(inputs.ids.shape[1])
        if is_word_vectors(self._encoder.config):  # Word vectors leave out special tokens and unknown words.
            known_words = inputs.segment_masks(max_segments) & (inputs.ids >= FIRST_WORD_ID)[:, None]
            pooled = mean_pool(weights["encoder"]["tokens"][inputs.ids], known_words)
        else:
            run_encoder = nn.apply(encode_and_pool, with_execution(self._encoder, execution))
            variables = {"params": weights["encoder"]}
            pooled = run_encoder(
                variables, inputs, max_segments, embedding.pooling, plan.layer, dropout_keys, plan.skipped_tokens
            )
        return _apply_layers(weights.get("embedding", {}), pooled, plan)

    def _embed_chunks(
        self, weights: Params, texts: Iterable[str], plan: EmbeddingPlan
    ) -> Iterator[tuple[np.ndarray, int]]:
        if isinstance(self._encoder.config, StaticEmbedderConfig):
            return self._embed_static(weights, texts, plan)
        used_weights: Params = {part: weights[part] for part in ("encoder", "embedding") if part in weights}
        return super()._embed_chunks(used_weights, texts, plan)

    def _embed_static(
        self, weights: Params, texts: Iterable[str], plan: EmbeddingPlan
    ) -> Iterator[tuple[np.ndarray, int]]:
        """Yields the same as `_embed_chunks` for a static embedder, whose tokens are averaged on the host."""
        assert isinstance(self._tokenizer, StaticTokenizer)
        max_length = self._max_length(plan)
        max_characters = self._max_characters(plan)
        table = np.asarray(weights["encoder"]["tokens"])
        layer_weights = jax.device_get(weights.get("embedding", {}))
        for means, num_truncated in mean_token_vectors(table, self._tokenizer, texts, max_length, max_characters):
            padding = next_power_of_two(len(means)) - len(means)  # Each new number of rows costs a compilation.
            vectors = _apply_layers_compiled(layer_weights, np.pad(means, [(0, padding), (0, 0)]), plan)
            yield np.array(vectors)[: len(means)], num_truncated


def _apply_layers(weights: Params, pooled: Float[Array, "*batch pooled"], plan: EmbeddingPlan) -> Array:
    """Takes pooled vectors through the steps that remain: the model's layers, truncation and normalisation."""
    vectors = EmbeddingLayers(plan.embedding).apply({"params": weights}, pooled)
    assert isinstance(vectors, jax.Array)
    vectors = vectors[..., : plan.embedding.truncate_dim]
    if plan.normalize_truncated:
        return l2_normalize(vectors)
    return vectors


_apply_layers_compiled = jax.jit(_apply_layers, static_argnames="plan")
