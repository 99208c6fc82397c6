"""How likely a pretrained model finds each token of a text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Array, Batch, NamedArrays, Params, batched
from lmjax.common.errors import UserError
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import TextChunk
from lmjax.inference.generation import can_generate
from lmjax.inference.jax_runner import JaxRunner
from lmjax.inference.model import Model
from lmjax.models.elmo import Elmo
from lmjax.models.language_model import GenerativeLM
from lmjax.models.pretraining_heads import MaskedLanguageModel
from lmjax.models.sampled_softmax import WordSoftmax
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.losses import cross_entropy
from lmjax.nn.module import with_execution
from lmjax.tokenizers.encoding import Encoding, TokenSequence
from lmjax.tokenizers.special_tokens import Template

Method = Literal["likelihood", "bidirectional_likelihood", "pseudo_likelihood"]

_TEXTS_PER_CHUNK = 256


class TokenScorer:
    """Gives each token of a text a log-probability. Their sum is the text's score. The `method` depends on the model.

    - "likelihood": a causal model predicts each token from those before it, after its end-of-text token. One that was
      trained without such a start, as lmjax's own are, cannot score the first token.
    - "bidirectional_likelihood": the mean of ELMo's two directions, each of which also predicts where the text ends.
    - "pseudo_likelihood": a masked LM predicts each token with only that one masked (Salazar et al. 2020).
    """

    def __init__(self, model: Model) -> None:
        self._encoder: Any = model.module
        self._weights = model.weights
        self._max_length = model.config.max_length
        self.tokenizer = model.tokenizer
        self.method: Method
        compute: Callable[..., Array]
        if "masked_lm" in model.weights:
            self.method = "pseudo_likelihood"
            compute = self._masked_log_probs
        elif model.config.causal and can_generate(model.config, model.weights):
            self.method = "likelihood"
            compute = self._causal_log_probs
            starts_with_end_token = self.tokenizer.specials.cls == self.tokenizer.specials.sep
            self.tokenizer = self.tokenizer.with_template(Template(opening=int(starts_with_end_token), closing=0))
        elif isinstance(model.module, Elmo) and "softmax" in model.weights:
            self.method = "bidirectional_likelihood"
            compute = self._elmo_log_probs
        else:
            raise UserError(
                "This model cannot say how likely a sentence is. Give a pretrained masked LM such as BERT, a causal"
                " model such as GPT-2, or an ELMo that lmjax pretrained, which has its softmax."
            )
        self._runner = JaxRunner(compute, self._max_length)

    def prepare(self, encoding: Encoding) -> TokenSequence:
        """Adds the special tokens that the model reads around a text that it scores."""
        return self.tokenizer.prepare_for_model(encoding, None, self._max_length)

    def __call__(self, texts: Iterable[TokenSequence]) -> Iterator[Float[np.ndarray, " token"]]:
        """Yields each text's log-probabilities in nats, in order. A token that is not scored has 0."""
        if self.method == "pseudo_likelihood":
            return self._score_masked_copies(texts)
        chunks = map(TextChunk, batched(texts, _TEXTS_PER_CHUNK))
        results = self._runner.stream(self._weights, chunks, lambda packed, result, _: packed.per_token(result))
        return (log_probs for _, chunk_log_probs in results for log_probs in chunk_log_probs)

    def _score_masked_copies(self, texts: Iterable[TokenSequence]) -> Iterator[Float[np.ndarray, " token"]]:
        chunks = map(self._masked_copies, batched(texts, _TEXTS_PER_CHUNK))
        results = self._runner.stream(
            self._weights, chunks, lambda packed, result, _: packed.per_text(result), make_batch=_masked_batch
        )
        for chunk, copy_log_probs in results:
            remaining = iter(copy_log_probs)
            for text in chunk.examples:
                is_own_token = text.words >= 0
                log_probs = np.zeros(len(text.ids), np.float32)
                log_probs[is_own_token] = list(islice(remaining, int(is_own_token.sum())))
                yield log_probs

    def _masked_copies(self, texts: Sequence[TokenSequence]) -> TextChunk:
        """Returns a copy of each text for each of its own tokens, in which that one is masked."""
        copies = []
        features = []
        for text in texts:
            for position in np.flatnonzero(text.words >= 0):
                copies.append(text.with_mask(np.arange(len(text.ids)) == position, self.tokenizer.specials.mask))
                features.append(NamedArrays(segment={"position": np.int32(position), "target": text.ids[position]}))
        return TextChunk(copies, features, examples=texts)

    def _masked_log_probs(self, weights: Params, batch: Batch, execution: ExecutionConfig) -> Float[Array, "row slot"]:
        encoder = self._encoder
        model = MaskedLanguageModel(encoder.config, encoder.dtype, encoder.vocab_size, execution=execution)
        logits: Any = model.apply({"params": weights}, batch["inputs"], batch["columns"])
        return -cross_entropy(logits["masked_lm"], batch["targets"])

    def _causal_log_probs(self, weights: Params, inputs: Any, execution: ExecutionConfig) -> Float[Array, "row token"]:
        encoder = self._encoder
        model = GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size, execution=execution)
        logits: Any = model.apply({"params": weights}, inputs)
        of_next_token = -cross_entropy(logits, jnp.roll(inputs.ids, -1, axis=1))
        return jnp.where(inputs.positions > 0, jnp.roll(of_next_token, 1, axis=1), 0)

    def _elmo_log_probs(self, weights: Params, inputs: Any, execution: ExecutionConfig) -> Float[Array, "row token"]:
        encoder = with_execution(self._encoder, execution)
        width = encoder.config.projection
        top_layer = encoder.apply({"params": weights["encoder"]}, inputs)[-1]
        softmax = WordSoftmax(encoder.vocab_size, width, encoder.dtype, execution=execution)

        def log_probs_given_neighbor(states: Array, shift: int) -> Array:
            """Predicts each token from the state of the one before it, or with a `shift` of -1 the one after it."""
            neighbor_states = jnp.roll(states, shift, axis=1).reshape(-1, width)
            losses: Any = softmax.apply({"params": weights["softmax"]}, neighbor_states, inputs.ids.reshape(-1))
            return -losses.reshape(inputs.ids.shape)

        forward_states, backward_states = jnp.split(top_layer, 2, axis=-1)
        specials = self.tokenizer.specials
        forward = jnp.where(inputs.ids == specials.cls, 0, log_probs_given_neighbor(forward_states, 1))
        backward = jnp.where(inputs.ids == specials.sep, 0, log_probs_given_neighbor(backward_states, -1))
        return (forward + backward) / 2


def _masked_batch(packed: PackedBatch, chunk: TextChunk) -> Batch:
    """Returns the inputs, and for each text of a row the column of its mask and the token that stood there."""
    features = packed.pack_values(chunk.features).segment
    columns = features["position"]
    columns[packed.layout.rows, packed.layout.slots] += packed.layout.starts
    return {"inputs": packed.inputs(), "columns": columns, "targets": features["target"]}
