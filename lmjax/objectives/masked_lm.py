"""Masked language modelling, with next-sentence prediction and repeated-token detection as options."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from lmjax import randomness
from lmjax.arrays import Array, Batch, Inputs, Params, Terms
from lmjax.data.rows import RowSource
from lmjax.data.token_cache import TokenStream, sample_counts
from lmjax.errors import require
from lmjax.models.heads import MaskedLanguageModel
from lmjax.models.losses import cross_entropy, weighted
from lmjax.models.transformer import Transformer
from lmjax.models.weights import Blueprint
from lmjax.objectives.masking import Masker
from lmjax.text.tokenizer import Tokenizer
from lmjax.training.inference import Forward, mean_terms

_EVAL_RATE, _EVAL_SEED, _EVAL_BATCH = 0.15, 0, 16


@dataclass(frozen=True)
class MaskedLMConfig:
    """What the encoder is pretrained to predict."""

    mask_rate: float = 0.15
    """The share of tokens to predict."""
    whole_words: bool = False
    """Choose all the pieces of a word together."""
    next_sentence: float = 1.0
    """The weight of next-sentence prediction; at 0, rows hold no pairs."""
    repeats: float = 0.0
    """The weight of telling whether each token's id stands elsewhere in its segment."""
    label_smoothing: float = 0.0
    """The share of each masked target that is spread over the vocabulary."""
    unigram_bias: bool = False
    """Start a fresh output bias at the log-frequencies of the corpus's tokens."""

    def __post_init__(self) -> None:
        require(0 < self.mask_rate < 1, "--objective.mask_rate must be between 0 and 1.")
        require(0 <= self.label_smoothing < 1, "--objective.label_smoothing must be from 0 to under 1.")
        for name in ("next_sentence", "repeats"):
            require(0 <= getattr(self, name) < math.inf, f"--objective.{name} must be 0 or more.")


@dataclass(frozen=True)
class Corpus:
    """The text to learn from, and how it is cut into batches."""

    tokenizer: Tokenizer
    train: TokenStream
    held_out: TokenStream
    length_at: Callable[[float], int]
    """The length of a row, given the share of the run that is done."""
    batch_size: int
    eval_rows: int


def repeated(inputs: Inputs) -> Array:
    """Whether each token's id stands elsewhere in its segment."""
    ids, segments = jnp.asarray(inputs.ids), jnp.asarray(inputs.segments)
    return ((ids[:, :, None] == ids[:, None, :]) & (segments[:, :, None] == segments[:, None, :])).sum(-1) > 1


class MaskedLM:
    dropped_parts = ("repeats",)
    """Heads that only serve pretraining."""

    def __init__(self, config: MaskedLMConfig, encoder: Transformer, corpus: Corpus, seed: int, given: Params) -> None:
        self.config, self.corpus, self.seed, self.given = config, corpus, seed, given
        self.module = MaskedLanguageModel(encoder.config, encoder.dtype, encoder.vocab_size, config.repeats > 0)
        columns = np.zeros((1, 1), np.int32)
        self.blueprint = Blueprint(self.module, Inputs.blank(), columns, columns if config.next_sentence else None)
        self.shapes, self.roles = self.blueprint.shapes, self.blueprint.roles
        scales = {"masked_lm": 1.0, "next_sentence": config.next_sentence, "repeats": config.repeats}
        self.coefficients = {name: scale for name, scale in scales.items() if scale}
        self.paces: dict[str, float] = {}
        self.steps_per_epoch = len(self._source(0.0)) / corpus.batch_size
        self.masker = Masker(corpus.tokenizer, config.mask_rate, config.whole_words)
        self._held_out_loss = Forward(lambda params, batch: {"eval_loss": self._terms(params, batch)["masked_lm"]})

    def init(self) -> Params:
        params = self.blueprint.start(self.seed, self.given)
        if self.config.unigram_bias and "masked_lm" not in self.given:
            counts = 1 + sample_counts(self.corpus.train.ids, self.module.vocab_size)
            params["masked_lm"]["bias"] = np.log(counts / np.sum(counts)).astype(np.float32)
        return params

    def batch(self, step: int, progress: float) -> Batch:
        size = self.corpus.batch_size
        return _masked_rows(self._source(progress), self.masker, np.arange(step * size, (step + 1) * size))

    def loss(self, params: Params, batch: Batch, keys: Array | None) -> Terms:
        return self._terms(params, batch, keys, self.config.label_smoothing)

    def evaluate(self, params: Params) -> dict[str, float]:
        """The masked-LM loss alone, on rows and masks that no setting of the objective or the seed changes."""
        corpus, size = self.corpus, _EVAL_BATCH * jax.device_count()
        source = RowSource(corpus.held_out, corpus.tokenizer.specials, corpus.length_at(0.0), _EVAL_SEED)
        masker, count = Masker(corpus.tokenizer, _EVAL_RATE), min(len(source), corpus.eval_rows)

        def part(start: int) -> Terms:
            numbers = np.arange(start, start + min(size, count))
            batch = _masked_rows(source, masker, numbers)
            batch["weights"] *= numbers[:, None] < count
            return self._held_out_loss(params, batch)

        return mean_terms(part(start) for start in range(0, count, size))

    def merit(self, scores: Mapping[str, float]) -> float:
        return -scores["eval_loss"]

    def _source(self, progress: float) -> RowSource:
        corpus, pairs = self.corpus, self.config.next_sentence > 0
        return RowSource(corpus.train, corpus.tokenizer.specials, corpus.length_at(progress), self.seed, pairs)

    def _terms(self, params: Params, batch: Batch, keys: Array | None = None, smoothing: float = 0.0) -> Terms:
        inputs = batch["inputs"]
        logits: Any = self.module.apply({"params": params}, inputs, batch["columns"], batch.get("pair_columns"), keys)
        terms = {
            "masked_lm": weighted(cross_entropy(logits["masked_lm"], batch["targets"], smoothing), batch["weights"])
        }
        if "next_sentence" in logits:
            losses = cross_entropy(logits["next_sentence"], batch["pair_targets"])
            terms["next_sentence"] = weighted(losses, batch["pair_weights"])
        if "repeats" in logits:
            losses = optax.sigmoid_binary_cross_entropy(logits["repeats"], repeated(inputs))
            terms["repeats"] = weighted(losses, inputs.segments > 0)
        return terms


def _masked_rows(source: RowSource, masker: Masker, numbers: np.ndarray) -> Batch:
    inputs, word_starts, random_next = source.rows(numbers)
    masked = masker(np.asarray(inputs.ids), word_starts, randomness.bits(source.seed, "mask", numbers))
    batch = masked._asdict()
    batch |= {"inputs": inputs._replace(ids=batch.pop("ids")), "tokens": (inputs.segments > 0).sum(1, dtype=np.int32)}
    if source.pairs:  # a row of very short documents has more pairs than room, and its last ones go unscored
        columns = np.argsort(random_next < 0, axis=1, kind="stable")[:, : max(source.length // 32, 2)]
        labels = np.take_along_axis(random_next, columns, axis=1)
        batch["pair_columns"], batch["pair_targets"] = columns.astype(np.int32), np.maximum(labels, 0)
        batch["pair_weights"] = (labels >= 0).astype(np.float32)
    return batch
