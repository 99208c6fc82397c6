"""T5's objective: the encoder reads a text with sentinel tokens in place of spans, and the decoder writes the spans.

Text:     Thank you for inviting me to your party last week . [SEP]
Inputs:   Thank you <0> me to your party <1> week . [SEP]
Targets:  <0> for inviting <1> last [SEP]
"""

import math
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool, Int, UInt32, UInt64

from lmjax.common.arrays import Array, Batch, Inputs, LossTerms, Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.batching.pretraining_rows import Rows
from lmjax.models.language_model import GenerativeLM
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.pretraining.objectives.masking import Masker
from lmjax.pretraining.objectives.transformer_objective import (
    EVAL_MASK_RATE,
    Architecture,
    TokenizedCorpus,
    TransformerObjective,
    TransformerObjectiveConfig,
)
from lmjax.tokenizers.tokenizer import Tokenizer

_EVAL_SPAN = 3.0


@settings
class SpanCorruptionConfig(TransformerObjectiveConfig):
    """What an encoder-decoder is pretrained to write."""

    ARCHITECTURE: ClassVar[Architecture] = Architecture.ENCODER_DECODER

    mask_rate: float = 0.15
    """The share of tokens to take out."""
    span: float = 3.0
    """The mean length of a span that is taken out, in tokens."""

    def __post_init__(self) -> None:
        require(0 < self.mask_rate < 1, "`objective.mask_rate` must be between 0 and 1.")
        require(1 <= self.span < math.inf, "`objective.span` must be 1 or more.")

    def check_tokenizer(self, tokenizer: Tokenizer, model_name: str) -> None:
        require(tokenizer.sentinels, f"{model_name} has no sentinel tokens.")

    def build_objective(
        self, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params
    ) -> "SpanCorruption":
        return SpanCorruption(self, encoder, corpus, seed, init_weights)


class SpanCorruption(TransformerObjective):
    """Trains an encoder-decoder to write the spans that were taken out of its input (Raffel et al. 2020)."""

    def __init__(
        self,
        config: SpanCorruptionConfig,
        encoder: Transformer,
        corpus: TokenizedCorpus,
        seed: int,
        init_weights: Params,
    ) -> None:
        super().__init__(encoder, corpus, seed, init_weights)
        self.loss_weights = {"span_corruption": 1.0}
        self.module = GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size)
        self.parameter_spec = ParameterSpec(self.module, Inputs.blank(), Inputs.blank())
        self._train_masker = Masker(corpus.tokenizer, config.mask_rate, span=config.span)
        self._eval_masker = Masker(corpus.tokenizer, EVAL_MASK_RATE, span=_EVAL_SPAN)

    def make_examples(self, rows: Rows, keys: UInt64[np.ndarray, " row"], is_eval: bool) -> Batch:
        """Returns the encoder's "inputs", the "decoder_inputs", and the decoder's "targets" and their "weights"."""
        masker = self._eval_masker if is_eval else self._train_masker
        ids = np.asarray(rows.inputs.ids)
        segments = np.asarray(rows.inputs.segments)
        columns, is_chosen = masker.choose(ids, rows.word_starts, keys)
        is_removed = np.zeros(ids.shape, bool)
        np.put_along_axis(is_removed, columns, is_chosen, axis=1)
        starts_span = is_removed & ~np.roll(is_removed, 1, axis=1)
        sentinels = self._sentinel_ids(starts_span, np.asarray(rows.inputs.positions))

        # The encoder reads a sentinel in place of each span's first token, and nothing in place of its others.
        encoder_ids = np.where(starts_span, sentinels, ids)
        inputs = _compact(encoder_ids, segments, keep=starts_span | ~is_removed, length=ids.shape[1])

        # The decoder writes each span after its sentinel, and then the [SEP] that ends the segment.
        ends_segment = np.diff(segments, append=0) != 0
        targets = _compact(
            _interleave(sentinels, ids),
            _interleave(segments, segments),
            keep=_interleave(starts_span, is_removed | ends_segment),
            length=_target_length(max_removed=columns.shape[1], mean_span=masker.span),
        )
        is_scored = targets.segments > 0
        if is_eval:  # The sentinels come in a known order, so only the text's own tokens are scored.
            is_scored &= masker.is_maskable[targets.ids]
        return {
            "inputs": inputs,
            "decoder_inputs": targets.shift_right(self.corpus.tokenizer.specials.pad),
            "targets": targets.ids,
            "weights": is_scored.astype(np.float32),
        }

    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: UInt32[Array, " row"] | None,
        execution: ExecutionConfig = DEFAULT_EXECUTION,
    ) -> LossTerms:
        module = with_execution(self.module, execution)
        logits: Any = module.apply({"params": params}, batch["decoder_inputs"], batch["inputs"], dropout_keys)
        return {"span_corruption": weighted_sum(cross_entropy(logits, batch["targets"]), batch["weights"])}

    def eval_losses(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        return {"eval_loss": self.loss(params, batch, None, execution)["span_corruption"]}

    def _sentinel_ids(
        self, starts_span: Bool[np.ndarray, "row token"], positions: Int[np.ndarray, "row token"]
    ) -> Int[np.ndarray, "row token"]:
        """Returns, at the start of each span, its sentinel. Each segment of a row begins again with the first one."""
        spans_so_far = starts_span.cumsum(axis=1)
        spans_before_segment = np.maximum.accumulate(np.where(positions == 0, spans_so_far - starts_span, 0), axis=1)
        return np.take(self.corpus.tokenizer.sentinels, spans_so_far - spans_before_segment - 1, mode="clip")


def _target_length(max_removed: int, mean_span: float) -> int:
    """Returns the decoder's row length, a multiple of 8. It allows for 1.5 times the mean number of sentinels.

    The few targets that are longer are cut off.
    """
    return math.ceil((max_removed * (1 + 1.5 / mean_span) + 2) / 8) * 8


def _interleave(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack([first, second], axis=-1).reshape(len(first), -1)


def _compact(ids: np.ndarray, segments: np.ndarray, keep: np.ndarray, length: int) -> Inputs:
    """Moves the tokens to keep to the front of each row, pads the row to `length`, and numbers the positions anew."""
    keep = keep & (segments > 0)
    order = np.argsort(~keep, axis=1, kind="stable")[:, :length]
    ids = np.take_along_axis(np.where(keep, ids, 0), order, axis=1).astype(np.int32)
    segments = np.take_along_axis(np.where(keep, segments, 0), order, axis=1).astype(np.int32)
    return Inputs.from_segments(ids, segments)
