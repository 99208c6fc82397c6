"""Masked language modelling, with next-sentence prediction, sentence order and repeated-token detection as options."""

import math
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
import optax

from lmjax.common import randomness
from lmjax.common.arrays import Array, Batch, Inputs, LossTerms, Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.batching.pretraining_rows import Rows
from lmjax.models.pretraining_heads import MaskedLanguageModel
from lmjax.models.sampled_softmax import SampledSoftmax
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.pretraining.objectives.masking import Masker
from lmjax.pretraining.objectives.transformer_objective import EVAL_RATE, TokenizedCorpus, TransformerObjective


@settings
class MaskedLMConfig:
    """What the encoder is pretrained to predict."""

    mask_rate: float = 0.15
    """The share of tokens to predict."""
    whole_words: bool = False
    """Choose all the pieces of a word together."""
    span: float = 1.0
    """Above 1, choose whole spans of this many words on average."""
    phrases: str | None = None
    """A file with a phrase or an entity's name on each line. Each is chosen whole, and so is each word."""
    next_sentence: float = 1.0
    """The weight of next-sentence prediction. Without it and sentence order, rows hold no pairs."""
    sentence_order: float = 0.0
    """The weight of telling whether two neighbouring texts were swapped."""
    repeats: float = 0.0
    """The weight of telling whether each token's id stands elsewhere in its segment."""
    label_smoothing: float = 0.0
    """The share of each masked target that is spread over the vocabulary."""
    unigram_bias: bool = False
    """Start a fresh output bias at the log-frequencies of the corpus's tokens."""
    samples: int = 0
    """Train against this many sampled tokens in place of the whole vocabulary. `eval_loss` stays exact."""

    def __post_init__(self) -> None:
        require(0 < self.mask_rate < 1, "`objective.mask_rate` must be between 0 and 1.")
        require(1 <= self.span < math.inf, "`objective.span` must be 1 or more.")
        require(0 <= self.label_smoothing < 1, "`objective.label_smoothing` must be from 0 to under 1.")
        for name in ("next_sentence", "sentence_order", "repeats", "samples"):
            require(0 <= getattr(self, name) < math.inf, f"`objective.{name}` must be 0 or more.")
        require(self.samples != 1, "`objective.samples` must be 2 or more, or 0 for the whole vocabulary.")
        require(not (self.samples and self.label_smoothing), "`objective.label_smoothing` needs `objective.samples=0`.")
        require(
            not (self.next_sentence and self.sentence_order),
            "`objective.next_sentence` and `objective.sentence_order` share one head. Set one of them to 0.",
        )


def is_repeated(inputs: Inputs) -> Array:
    """Whether each token's id stands elsewhere in its segment."""
    ids, segments = jnp.asarray(inputs.ids), jnp.asarray(inputs.segments)
    return ((ids[:, :, None] == ids[:, None, :]) & (segments[:, :, None] == segments[:, None, :])).sum(-1) > 1


class MaskedLM(TransformerObjective):
    training_only_parts = ("repeats",)

    def __init__(
        self, config: MaskedLMConfig, encoder: Transformer, corpus: TokenizedCorpus, seed: int, given: Params
    ) -> None:
        super().__init__(encoder, corpus, seed, given)
        self.config = config
        self.module = MaskedLanguageModel(encoder.config, encoder.dtype, encoder.vocab_size, config.repeats > 0)
        columns = np.zeros((1, 1), np.int32)
        self.parameter_spec = ParameterSpec(self.module, Inputs.blank(), columns, columns if self.pairs else None)
        scales = {name: getattr(config, name) for name in ("next_sentence", "sentence_order", "repeats")}
        self.loss_weights = {"masked_lm": 1.0} | {name: scale for name, scale in scales.items() if scale}
        whole = config.whole_words or config.span > 1 or bool(config.phrases)
        self.masker = Masker(corpus.tokenizer, config.mask_rate, whole, config.span, corpus.phrases)
        self._plain_masker = Masker(corpus.tokenizer, EVAL_RATE)

    @property
    def pairs(self) -> Literal["next", "order"] | None:
        return "next" if self.config.next_sentence else "order" if self.config.sentence_order else None

    def init(self) -> Params:
        params = super().init()
        if self.config.unigram_bias and "masked_lm" not in self.given:
            params["masked_lm"]["bias"] = self.log_frequencies
        return params

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch:
        batch, draw = super().batch(step, progress, rows), randomness.bits(self.seed, "samples", step)
        return batch | {"draw": draw.astype(np.uint32).repeat(len(batch["tokens"]))} if self.config.samples else batch

    def examples(self, rows: Rows, keys: np.ndarray, held_out: bool) -> Batch:
        batch = (self._plain_masker if held_out else self.masker).batch(rows, keys)
        if self.pairs and not held_out:  # a row of very short documents has more pairs than room for their scores
            columns = np.argsort(rows.pair_labels < 0, axis=1, kind="stable")[
                :, : max(len(rows.document_ends.T) // 32, 2)
            ]
            labels = np.take_along_axis(rows.pair_labels, columns, axis=1)
            batch["pair_columns"], batch["pair_targets"] = columns.astype(np.int32), np.maximum(labels, 0)
            batch["pair_weights"] = (labels >= 0).astype(np.float32)
        return batch

    def loss(
        self, params: Params, batch: Batch, keys: Array | None, execution: ExecutionConfig = DEFAULT_EXECUTION
    ) -> LossTerms:
        return self._terms(params, batch, execution, keys, self.config.label_smoothing)

    def score(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        return {"eval_loss": self._terms(params, batch, execution)["masked_lm"]}

    def _terms(
        self,
        params: Params,
        batch: Batch,
        execution: ExecutionConfig,
        keys: Array | None = None,
        smoothing: float = 0.0,
    ) -> LossTerms:
        inputs, targets, sample = batch["inputs"], batch["targets"], None
        if "draw" in batch:
            ranked = np.argsort(-self.log_frequencies, kind="stable")
            sample = SampledSoftmax(targets.ravel(), self.config.samples, batch["draw"].max(), ranked)
        arguments = inputs, batch["columns"], batch.get("pair_columns"), keys, sample
        logits: Any = with_execution(self.module, execution).apply({"params": params}, *arguments)
        losses = cross_entropy(*(logits["masked_lm"] if sample else (logits["masked_lm"], targets, smoothing)))
        terms = {"masked_lm": weighted_sum(losses.reshape(targets.shape), batch["weights"])}
        if "next_sentence" in logits:
            losses = cross_entropy(logits["next_sentence"], batch["pair_targets"])
            name = "next_sentence" if self.pairs == "next" else "sentence_order"
            terms[name] = weighted_sum(losses, batch["pair_weights"])
        if "repeats" in logits:
            losses = optax.sigmoid_binary_cross_entropy(logits["repeats"], is_repeated(inputs))
            terms["repeats"] = weighted_sum(losses, inputs.segments > 0)
        return terms
