"""T5's objective: the encoder reads a text with sentinels in place of spans, and the decoder writes the spans."""

import math
from typing import Any

import numpy as np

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
from lmjax.pretraining.objectives.transformer_objective import EVAL_RATE, TokenizedCorpus, TransformerObjective


@settings
class SpanCorruptionConfig:
    """What an encoder-decoder is pretrained to write."""

    mask_rate: float = 0.15
    """The share of tokens to take out."""
    span: float = 3.0
    """Their spans' mean length in tokens."""

    def __post_init__(self) -> None:
        require(0 < self.mask_rate < 1, "`objective.mask_rate` must be between 0 and 1.")
        require(1 <= self.span < math.inf, "`objective.span` must be 1 or more.")


class SpanCorruption(TransformerObjective):
    def __init__(
        self, config: SpanCorruptionConfig, encoder: Transformer, corpus: TokenizedCorpus, seed: int, given: Params
    ) -> None:
        super().__init__(encoder, corpus, seed, given)
        self.module = GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size)
        self.parameter_spec = ParameterSpec(self.module, Inputs.blank(), Inputs.blank())
        self.loss_weights = {"span_corruption": 1.0}
        settings = (config.mask_rate, config.span), (EVAL_RATE, SpanCorruptionConfig.span)
        self._maskers = [Masker(corpus.tokenizer, rate, span=span) for rate, span in settings]

    def examples(self, rows: Rows, keys: np.ndarray, held_out: bool) -> Batch:
        """Held-out rows score only the text's own tokens, since the sentinels come in a known order."""
        masker, tokenizer = self._maskers[held_out], self.corpus.tokenizer
        ids, segments = np.asarray(rows.inputs.ids), np.asarray(rows.inputs.segments)
        columns, used = masker.choose(ids, rows.word_starts, keys)
        gone = np.zeros(ids.shape, bool)
        np.put_along_axis(gone, columns, used, axis=1)
        first = gone & ~np.roll(gone, 1, axis=1)
        count = first.cumsum(1)
        earlier = np.maximum.accumulate(np.where(rows.inputs.positions == 0, count - first, 0), axis=1)
        sentinels = np.take(tokenizer.sentinels, count - earlier - 1, mode="clip")
        source = _kept(np.where(first, sentinels, ids), segments * (first | ~gone), ids.shape[1])

        closing = (segments > 0) & (np.diff(segments, append=0) != 0)
        pairs, wanted = np.stack([sentinels, ids], -1), np.stack([first, gone | closing], -1) * segments[..., None]
        size = math.ceil((columns.shape[1] * (1 + 1.5 / masker.span) + 2) / 8) * 8  # what rarely exceeds it is cut off
        targets = _kept(pairs.reshape(len(ids), -1), wanted.reshape(len(ids), -1), size)
        weights = (targets.segments > 0) & (masker.ordinary[targets.ids] | (not held_out))
        written = targets.shift_right(tokenizer.specials.pad)
        return {"inputs": source, "written": written, "targets": targets.ids, "weights": weights.astype(np.float32)}

    def loss(
        self, params: Params, batch: Batch, keys: Array | None, execution: ExecutionConfig = DEFAULT_EXECUTION
    ) -> LossTerms:
        logits: Any = with_execution(self.module, execution).apply(
            {"params": params}, batch["written"], batch["inputs"], keys
        )
        return {"span_corruption": weighted_sum(cross_entropy(logits, batch["targets"]), batch["weights"])}

    def score(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        return {"eval_loss": self.loss(params, batch, None, execution)["span_corruption"]}


def _kept(ids: np.ndarray, segments: np.ndarray, size: int) -> Inputs:
    """The tokens that have a segment, moved up to the front."""
    order = np.argsort(segments == 0, axis=1, kind="stable")[:, :size]
    ids, segments = (np.take_along_axis(x, order, axis=1).astype(np.int32) for x in (ids * (segments > 0), segments))
    columns = np.arange(ids.shape[1], dtype=np.int32)
    positions = columns - np.maximum.accumulate(np.where(np.diff(segments, prepend=0) != 0, columns, 0), axis=1)
    return Inputs(ids, segments, positions, np.zeros_like(ids))
