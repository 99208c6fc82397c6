"""word2vec (Mikolov et al. 2013), by a Flax module on any device or by a CPU kernel. Both get the same examples."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common import randomness
from lmjax.common.arrays import Batch, LossTerms, Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.models.weights import ParameterSpec
from lmjax.models.word2vec import Word2Vec
from lmjax.nn.execution import ExecutionConfig
from lmjax.pretraining.objectives.word_vector_objective import WordVectorObjectiveConfig
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.training import hosts
from lmjax.training.config import TrainConfig
from lmjax.training.forward import ShardedForward, mean_losses
from lmjax.training.objective import BaseObjective, KernelObjective, SparseObjective
from lmjax.word_vectors.word_corpus import WordCorpus

_EVAL_BATCH_ROWS = 64
_MIN_STEPS_PER_EPOCH = 50  # so that on a small text the learning rate still falls smoothly


@settings
class Word2VecConfig(WordVectorObjectiveConfig):
    """What word2vec predicts."""

    TAKES_INIT: ClassVar[bool] = True
    EVAL_TOKENS: ClassVar[int] = 1 << 18

    kind: Literal["cbow", "skipgram"] = "cbow"
    """Predict a word from the mean of the words around it, or from each of them."""
    window: int = 5
    """The most words on each side. Each word draws its window from 1 up to this."""
    negatives: int = 5
    """Words drawn as wrong answers for each right one."""
    negative_power: float = 0.75
    """Negatives are drawn by their counts to this power."""
    subsample: float = 1e-3
    """Words more frequent than this are dropped at random; 0 keeps all."""
    divide_gradient: bool = False
    """CBOW: divide the context's gradient by its size, as the loss implies. word2vec.c and gensim do not."""
    backend: Literal["kernel", "flax"] | None = None
    """The numba kernel or the Flax module; by default the kernel on a CPU, and Flax on an accelerator."""

    def __post_init__(self) -> None:
        require(0 < self.window <= 100, "`objective.window` must be from 1 to 100.")
        require(0 < self.negatives <= 100, "`objective.negatives` must be from 1 to 100.")
        require(0 <= self.subsample < 1, "`objective.subsample` must be from 0 to under 1.")
        require(abs(self.negative_power) <= 2, "`objective.negative_power` must be from -2 to 2.")
        require(not (self.divide_gradient and self.kind == "skipgram"), "`objective.divide_gradient` is for CBOW.")

    @property
    def runs_on_devices(self) -> bool:
        return self.backend != "kernel"

    def with_defaults(self, train: TrainConfig) -> Self:
        if self.backend is not None:
            return self
        if jax.default_backend() == "cpu" and not hosts.is_multi_host() and not train.fsdp:
            return replace(self, backend="kernel")
        return replace(self, backend="flax")

    def build_objective(
        self, corpus: WordCorpus, width: int, train: TrainConfig, init_weights: Params
    ) -> "Word2VecObjective":
        if self.runs_on_devices:
            return FlaxWord2Vec(self, corpus, width, train, init_weights)
        return KernelWord2Vec(self, corpus, width, train, init_weights)


class Word2VecObjective(BaseObjective):
    """What both backends share: the weights, the order of the text, and evaluation. A row is 256 tokens of text."""

    max_default_batch_size: ClassVar[int]

    def __init__(
        self, config: Word2VecConfig, corpus: WordCorpus, width: int, train: TrainConfig, init_weights: Params
    ) -> None:
        from lmjax.word_vectors.sampling import make_sampler

        corpus.require_pairs()
        self.config = config
        self.seed = train.seed
        self.init_weights = init_weights
        self.loss_weights = {"word2vec": 1.0}

        sampling = (corpus.counts, config.window, config.negatives, config.subsample, config.negative_power)
        self.sampler = make_sampler(corpus.train, *sampling)
        self.eval_sampler = None
        if corpus.held_out:
            self.eval_sampler = make_sampler(corpus.held_out, *sampling)
        require(
            corpus.counts @ self.sampler.keep_probabilities >= 2,
            f"`objective.subsample={config.subsample:g}` drops every word of this text. Raise it, or set it to 0.",
        )

        self._rows_per_epoch = self.sampler.count_rows()
        default_batch_size = min(self.max_default_batch_size, math.ceil(self._rows_per_epoch / _MIN_STEPS_PER_EPOCH))
        self.batch_size = train.batch_size or default_batch_size
        self.steps_per_epoch = self._rows_per_epoch / self.batch_size

        self.module = Word2Vec(
            corpus.vocab_size, width, config.window, config.kind == "skipgram", config.divide_gradient
        )
        dummy_ids = np.zeros((1, 1, 2), np.int32)
        self.parameter_spec = ParameterSpec(self.module, dummy_ids, dummy_ids)
        self.shapes = self.parameter_spec.shapes
        self._compiled_eval_losses = ShardedForward(self._eval_losses)
        self.batch(0, 0.0)  # numba compiles here, and not on the run's clock.

    def init(self) -> Params:
        """Returns the weights to start from. The ids that are not words get zeros."""
        params = self.parameter_spec.initialize(self.seed, self.init_weights)
        if "encoder" not in self.init_weights:
            params["encoder"]["tokens"] = params["encoder"]["tokens"].at[:FIRST_WORD_ID].set(0)
        return params

    def final_weights(self, params: Params) -> Params:
        """Returns the weights that the saved model keeps, which are both tables."""
        return params

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch:
        """Returns which rows of the text a step reads, and their random keys. Each epoch has an order of its own."""
        if rows is None:
            rows = np.arange(self.batch_size)
        row_numbers = step * self.batch_size + rows  # counted from the start of the run
        epochs, indices = np.divmod(row_numbers, self._rows_per_epoch)
        epoch_keys = randomness.bits(self.seed, "order", epochs)
        text_rows = randomness.permute_indices(indices, self._rows_per_epoch, epoch_keys)
        return {
            "text_rows": text_rows,
            "keys": randomness.bits(self.seed, "examples", row_numbers),
            "tokens": self.sampler.count_words(text_rows),
        }

    def evaluate(self, params: Params) -> dict[str, float]:
        """Returns the loss on the start of the held-out text, if any, with draws that the seed does not change."""
        if self.eval_sampler is None:
            return {}
        params = jax.tree.map(jnp.asarray, params)
        losses = []
        for start in range(0, self.eval_sampler.count_rows(self.config.EVAL_TOKENS), _EVAL_BATCH_ROWS):
            text_rows = start + np.arange(_EVAL_BATCH_ROWS)  # Rows past the text's end are empty.
            examples = self.eval_sampler.draw(text_rows, randomness.bits("held out", text_rows))
            losses.append(self._compiled_eval_losses(params, examples))
        return mean_losses(losses)

    def _eval_losses(self, params: Params, examples: Any, execution: ExecutionConfig) -> dict[str, Any]:
        return {"eval_loss": self.module.apply({"params": params}, examples.targets, examples.context_sizes)}


class FlaxWord2Vec(Word2VecObjective, SparseObjective):
    """Trains word2vec on any devices. A step reads and updates only the rows of the tables that its batch names."""

    supports_partial_batches = True
    max_default_batch_size = 64

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch:
        text = super().batch(step, progress, rows)
        examples = self.sampler.draw(text["text_rows"], text["keys"])
        return {"targets": examples.targets, "context_sizes": examples.context_sizes, "tokens": text["tokens"]}

    def table_indices(self, batch: Batch) -> Params:
        words = batch["targets"][..., 0]  # The others are the negatives.
        return {"encoder": {"tokens": words}, "contexts": {"tokens": batch["targets"]}}

    def sparse_loss(self, vectors: Params, batch: Batch) -> LossTerms:
        inputs = vectors["encoder"]["tokens"]
        outputs = vectors["contexts"]["tokens"]
        return {"word2vec": self.module.loss(inputs, outputs, batch["targets"], batch["context_sizes"])}


class KernelWord2Vec(Word2VecObjective, KernelObjective):
    """Trains word2vec on a CPU, one word at a time and from several threads, as word2vec.c does."""

    max_default_batch_size = 2048

    def update(self, params: Params, batch: Batch, rate: float) -> tuple[float, float]:
        from lmjax.word_vectors.simd import as_rows
        from lmjax.word_vectors.word2vec_kernel import train_on_examples

        inputs = as_rows(params["encoder"]["tokens"])
        outputs = as_rows(params["contexts"]["tokens"])
        examples = self.sampler.draw(batch["text_rows"], batch["keys"])
        is_skipgram = self.config.kind == "skipgram"
        return train_on_examples(inputs, outputs, examples, np.float32(rate), is_skipgram, self.config.divide_gradient)
