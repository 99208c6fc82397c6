"""word2vec as an objective: by the Flax module on any device, or by the CPU kernel. Both get the same examples."""

import math
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common import randomness
from lmjax.common.arrays import Batch, LossTerms, Params
from lmjax.common.errors import require
from lmjax.models.weights import ParameterSpec
from lmjax.models.word2vec import Word2Vec
from lmjax.pretraining.objectives.vector_configs import Word2VecConfig
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.training.config import TrainConfig
from lmjax.training.forward import ShardedForward, mean_losses
from lmjax.training.objective import BaseObjective, KernelObjective, SparseObjective
from lmjax.word_vectors.sampling import ROW_LENGTH, count_row_words, draw_examples, make_sampler
from lmjax.word_vectors.simd import as_rows
from lmjax.word_vectors.word2vec_kernel import train_on_examples
from lmjax.word_vectors.word_corpus import WordCorpus

_EVAL_BATCH, _EVAL_ROWS = 64, 1024
EVAL_TOKENS = _EVAL_ROWS * ROW_LENGTH
_FEWEST_STEPS = 50  # in an epoch, so that on a small text the rate still falls smoothly


class _Word2Vec(BaseObjective):
    batch_size: int
    """By default; a row is `ROW` tokens."""
    loss_weights: ClassVar = {"word2vec": 1.0}

    def __init__(
        self, config: Word2VecConfig, corpus: WordCorpus, width: int, train: TrainConfig, given: Params | None = None
    ) -> None:
        corpus.require_pairs()
        self.config, self.seed, self.given = config, train.seed, given or {}
        settings = (corpus.counts, config.window, config.negatives, config.subsample, config.negative_power)
        self.sampler = make_sampler(corpus.train, *settings)
        self.held_out = corpus.held_out and make_sampler(corpus.held_out, *settings)
        kept = corpus.counts @ (self.sampler.keep / 2**32)
        require(
            kept >= 2,
            f"`objective.subsample={config.subsample:g}` drops every word of this text. Raise it, or set it to 0.",
        )
        self.epoch_rows = -(-len(corpus.train) // ROW_LENGTH)
        self.batch_size = train.batch_size or min(self.batch_size, math.ceil(self.epoch_rows / _FEWEST_STEPS))
        self.steps_per_epoch = self.epoch_rows / self.batch_size
        skipgram = config.kind == "skipgram"
        self.module = Word2Vec(corpus.vocab_size, width, config.window, skipgram, config.divide_gradient)
        self.parameter_spec = ParameterSpec(self.module, *np.zeros((2, 1, 1, 2), np.int32))
        self.shapes = self.parameter_spec.shapes
        self._held_out_loss = ShardedForward(
            lambda params, x, execution: {"eval_loss": self.module.apply({"params": params}, *x)}
        )
        self.batch(0, 0.0)  # numba compiles here, and not on the run's clock

    def init(self) -> Params:
        params = self.parameter_spec.initialize(self.seed, self.given)
        if "encoder" not in self.given:
            params["encoder"]["tokens"] = params["encoder"]["tokens"].at[:FIRST_WORD_ID].set(0)
        return params

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch:
        """Each epoch visits the rows in an order of its own."""
        numbers = step * self.batch_size + (np.arange(self.batch_size) if rows is None else rows)
        epochs, places = np.divmod(numbers, self.epoch_rows)
        starts = ROW_LENGTH * randomness.permute_indices(
            places, self.epoch_rows, randomness.bits(self.seed, "order", epochs)
        )
        keys = randomness.bits(self.seed, "examples", numbers)
        return {"starts": starts, "keys": keys, "tokens": count_row_words(self.sampler, starts)}

    def evaluate(self, params: Params) -> dict[str, float]:
        """On the first rows of the held-out text, if there is one, with draws that the seed does not change."""
        if not (sampler := self.held_out):
            return {}
        weights, rows = jax.tree.map(jnp.asarray, params), min(-(-len(sampler.ids) // ROW_LENGTH), _EVAL_ROWS)
        batches = np.arange(-(-rows // _EVAL_BATCH) * _EVAL_BATCH).reshape(-1, _EVAL_BATCH)
        examples = (
            draw_examples(sampler, ROW_LENGTH * numbers, randomness.bits("held out", numbers)) for numbers in batches
        )
        return mean_losses(self._held_out_loss(weights, batch) for batch in examples)

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        return -scores["eval_loss"]

    def final_weights(self, params: Params) -> Params:
        return params


class FlaxWord2Vec(_Word2Vec, SparseObjective):
    supports_partial_batches = True
    batch_size = 64

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch:
        text = super().batch(step, progress, rows)
        return draw_examples(self.sampler, text["starts"], text["keys"])._asdict() | {"tokens": text["tokens"]}

    def table_indices(self, batch: Batch) -> Params:
        return {"encoder": {"tokens": batch["targets"][..., 0]}, "contexts": {"tokens": batch["targets"]}}

    def sparse_loss(self, rows: Params, batch: Batch) -> LossTerms:
        inputs, outputs = rows["encoder"]["tokens"], rows["contexts"]["tokens"]
        return {"word2vec": self.module.loss(inputs, outputs, batch["targets"], batch["reach"])}


class KernelWord2Vec(_Word2Vec, KernelObjective):
    batch_size = 2048

    def update(self, params: Params, batch: Batch, rate: float) -> tuple[float, float]:
        inputs, outputs = (as_rows(params[part]["tokens"]) for part in ("encoder", "contexts"))
        examples = draw_examples(self.sampler, batch["starts"], batch["keys"])
        return train_on_examples(inputs, outputs, examples, np.float32(rate), self.module.skipgram, self.module.divide)
