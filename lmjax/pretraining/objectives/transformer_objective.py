"""What a transformer's objectives share: rows cut from a corpus, and scores on held-out rows."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import ClassVar, Literal

import jax
import numpy as np

from lmjax.common import randomness
from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.data.batching.mixture import Mixture
from lmjax.data.batching.pretraining_rows import Rows, RowSampler
from lmjax.data.corpus.token_stream import TokenStream, sample_counts
from lmjax.models.local_attention_init import init_local_attention
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.tokenizers.tokenizer import Template, Tokenizer
from lmjax.training.forward import ShardedForward, mean_losses
from lmjax.training.objective import Objective

EVAL_RATE = 0.15
_EVAL_SEED, _EVAL_BATCH = 0, 16


@dataclass(frozen=True)
class TokenizedCorpus:
    """The text to learn from, and how it is cut into batches."""

    tokenizer: Tokenizer
    train: Sequence[TokenStream]
    held_out: Sequence[TokenStream]
    length_at: Callable[[float], int]
    """The length of a row, given the share of the run that is done."""
    batch_size: int
    eval_rows: int
    temperature: float = 1.0
    """By which several streams are mixed."""
    phrases: Sequence[Sequence[int]] = ()
    """Runs of tokens that are masked whole."""


class TransformerObjective(Objective):
    supports_remat = True
    supports_partial_batches = True
    parameter_spec: ParameterSpec
    loss_weights: dict[str, float]
    training_only_parts: ClassVar[tuple[str, ...]] = ()
    """Heads that only serve pretraining."""

    def __init__(self, encoder: Transformer, corpus: TokenizedCorpus, seed: int, given: Params) -> None:
        self.encoder, self.corpus, self.seed, self.given = encoder, corpus, seed, given
        self.batch_size = corpus.batch_size
        self.learning_rate_scales: dict[str, float] = {}
        self._sources: dict[int, RowSampler | Mixture] = {}
        self._held_out_terms = ShardedForward(self.score)

    @abstractmethod
    def examples(self, rows: Rows, keys: np.ndarray, held_out: bool) -> Batch:
        """`keys` has random bits for each row. Held-out rows are treated alike whatever the objective's settings."""

    @abstractmethod
    def loss(
        self, params: Params, batch: Batch, keys: Array | None, execution: ExecutionConfig = DEFAULT_EXECUTION
    ) -> LossTerms: ...

    @abstractmethod
    def score(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        """`eval_loss`, and any other means over held-out rows."""

    def baseline(self, batch: Batch) -> LossTerms:
        """What a unigram model scores on the batch's `targets`."""
        weights = batch["weights"]
        return {"unigram_loss": (-np.sum(self.log_frequencies[batch["targets"]] * weights), weights.sum())}

    @property
    def pairs(self) -> Literal["next", "order"] | None:
        return None

    @property
    def template(self) -> Template:
        return self.corpus.tokenizer.template

    @cached_property
    def shapes(self) -> Params:
        return self.parameter_spec.shapes

    @cached_property
    def roles(self) -> Params:
        return self.parameter_spec.roles

    @cached_property
    def steps_per_epoch(self) -> float:
        return len(self._source(0.0)) / self.corpus.batch_size

    @cached_property
    def log_frequencies(self) -> np.ndarray:
        counts = 1 + np.sum([sample_counts(x.ids, self.encoder.vocab_size) for x in self.corpus.train], axis=0)
        return np.log(counts / counts.sum()).astype(np.float32)

    def init(self) -> Params:
        params, shape = self.parameter_spec.initialize(self.seed, self.given), self.encoder.config
        if shape.local_start and "encoder" not in self.given:
            params["encoder"] = init_local_attention(params["encoder"], shape)
        if shape.vector_start and "encoder" not in self.given:
            from lmjax.pretraining.spectral_init import token_vectors  # which imports numba

            vectors = token_vectors(self.corpus.train, self.encoder.vocab_size, shape.embedding_dim, self.seed)
            # All on the host, or the traced program would hold the vectors as a constant.
            noise = np.random.default_rng(self.seed).standard_normal(vectors.shape, np.float32)
            params["encoder"]["embeddings"]["tokens"] = shape.vector_start * vectors + shape.init_std * noise
        return params

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch:
        numbers = step * self.batch_size + (np.arange(self.batch_size) if rows is None else rows)
        text = self._source(progress).rows(numbers)
        batch = self.examples(text, randomness.bits(self.seed, "mask", numbers), held_out=False)
        return batch | {"tokens": (text.inputs.segments > 0).sum(1, dtype=np.int32)}

    def evaluate(self, params: Params) -> dict[str, float]:
        """Of several held-out corpora, the mean, and each one's `eval_loss`."""
        each = [self._evaluate(params, stream) for stream in self.corpus.held_out]
        apart = {f"eval_loss_{number}": scores["eval_loss"] for number, scores in enumerate(each, 1) if len(each) > 1}
        return {name: fmean(scores[name] for scores in each) for name in each[0]} | apart

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        return -scores["eval_loss"]

    def held_out_batches(self, available: int) -> tuple[int, int]:
        """Gives the number of held-out rows to score, and the number in a batch."""
        return available, _EVAL_BATCH * jax.device_count()

    def _evaluate(self, params: Params, stream: TokenStream) -> dict[str, float]:
        corpus = self.corpus
        source = self._rows(stream, corpus.length_at(0.0), _EVAL_SEED, None)
        count, size = self.held_out_batches(min(len(source), corpus.eval_rows))

        def part(start: int) -> LossTerms:
            numbers = np.arange(start, start + min(size, count))
            batch = self.examples(source.rows(numbers), randomness.bits(_EVAL_SEED, "mask", numbers), held_out=True)
            batch = jax.tree.map(lambda x: (x.T * (numbers < count)).T.astype(x.dtype), batch)
            return self._held_out_terms(params, batch) | self.baseline(batch)

        return mean_losses(part(start) for start in range(0, count, size))

    def _rows(self, stream: TokenStream, length: int, seed: int, pairs: Literal["next", "order"] | None) -> RowSampler:
        tokenizer = self.corpus.tokenizer
        return RowSampler(stream, tokenizer.specials, length, seed, pairs, self.template, tokenizer.has_case_feature)

    def _source(self, progress: float) -> RowSampler | Mixture:
        corpus, length = self.corpus, self.corpus.length_at(progress)
        if length not in self._sources:
            each = [self._rows(stream, length, self.seed, self.pairs) for stream in corpus.train]
            self._sources[length] = Mixture(each, corpus.temperature) if len(each) > 1 else each[0]
        return self._sources[length]
