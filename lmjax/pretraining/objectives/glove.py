"""GloVe (Pennington et al. 2014): weighted least squares on the logarithms of co-occurrence counts."""

import math
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import jax
import numpy as np
import scipy

from lmjax.common import randomness
from lmjax.common.arrays import Batch, Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.io.cache import digest
from lmjax.pretraining.objectives.word_vector_objective import WordVectorObjectiveConfig, check_counted_window
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.training.config import TrainConfig
from lmjax.training.objective import KernelObjective
from lmjax.word_vectors.word_corpus import WordCorpus

_TABLES = ("encoder", "contexts")  # The words' vectors are stored as the model's encoder.
_MAX_DEFAULT_BATCH = 1 << 18
_MIN_STEPS_PER_EPOCH = 8
_EVAL_PAIRS = 1000
_MAX_EVAL_LOGITS = 1 << 22  # in memory at a time


@settings
class GloveConfig(WordVectorObjectiveConfig):
    """Which pairs of words are counted, and how much each one matters."""

    EVAL_TOKENS: ClassVar[int] = 100_000

    window: int = 15
    """Words on either side that count as context, each as 1/distance."""
    max_count: float = 5.0
    """The count from which a pair has full weight (x_max). The paper's 100 suits billions of words."""
    power: float = 0.75
    """A rarer pair's weight is (count / max_count) to this power."""
    center: bool = True
    """Subtract the weighted mean from the finished vectors. The paper does not."""

    def __post_init__(self) -> None:
        check_counted_window(self.window)
        require(0 < self.max_count < math.inf, f"`objective.max_count` must be positive, not {self.max_count}.")
        require(0 <= self.power <= 1, f"`objective.power` must be from 0 to 1, not {self.power}.")

    def pair_weights(self, counts: np.ndarray) -> np.ndarray:
        """Returns the weight in the loss of pairs with these counts."""
        return np.minimum(counts / self.max_count, 1) ** self.power

    def build_objective(self, corpus: WordCorpus, width: int, train: TrainConfig, init_weights: Params) -> "Glove":
        return Glove(self, corpus, width, train)


class Glove(KernelObjective):
    """Trains GloVe with a CPU kernel. A row of a batch is one pair of words, which counts as one token.

    The parameters hold the two tables where a saved model has them, so that a checkpoint loads as a model. The biases,
    and AdaGrad's sums of squared gradients, are under "glove".
    """

    def __init__(self, config: GloveConfig, corpus: WordCorpus, width: int, train: TrainConfig) -> None:
        self.config = config
        self.corpus = corpus
        self.width = width
        self.seed = train.seed
        self.loss_weights = {"glove": 1.0}

        self.pairs = _count_pairs(corpus, config.window, shuffle=True)
        corpus.require_pairs()
        batch_size = train.batch_size or min(math.ceil(len(self.pairs) / _MIN_STEPS_PER_EPOCH), _MAX_DEFAULT_BATCH)
        self.steps_per_epoch = math.ceil(len(self.pairs) / batch_size)

        table = jax.ShapeDtypeStruct((corpus.vocab_size, width), np.float32)
        column = jax.ShapeDtypeStruct((corpus.vocab_size,), np.float32)
        self.shapes = {name: {"tokens": table} for name in _TABLES}
        self.shapes["glove"] = {name: {"biases": column, "token_sums": table, "bias_sums": column} for name in _TABLES}

    def init(self) -> Params:
        """Returns small random vectors, biases of 0, and AdaGrad's sums at 1."""
        rng = np.random.default_rng(self.seed)
        params: Params = {"glove": {}}
        for name in _TABLES:
            table = (rng.random((self.corpus.vocab_size, self.width), np.float32) - 0.5) / self.width
            table[:FIRST_WORD_ID] = 0
            biases = np.zeros(len(table), np.float32)
            params[name] = {"tokens": table}
            params["glove"][name] = {
                "biases": biases,
                "token_sums": np.ones_like(table),
                "bias_sums": np.ones_like(biases),
            }
        return params

    def batch(self, step: int, progress: float) -> Batch:
        """Returns a slice of the shuffled pairs. Each epoch takes the slices in an order of its own."""
        num_slices = int(self.steps_per_epoch)
        epoch, step_in_epoch = divmod(step, num_slices)
        epoch_key = randomness.bits(self.seed, "glove", epoch)
        index = randomness.permute_indices(np.array([step_in_epoch]), num_slices, epoch_key).item()
        start = index * len(self.pairs) // num_slices
        end = (index + 1) * len(self.pairs) // num_slices
        return {"pairs": self.pairs[start:end], "tokens": np.ones(end - start, np.int32)}

    def update(self, params: Params, batch: Batch, rate: float) -> tuple[float, float]:
        from lmjax.word_vectors.glove_kernel import train_on_pairs

        words = params["encoder"] | params["glove"]["encoder"]
        contexts = params["contexts"] | params["glove"]["contexts"]
        return train_on_pairs(words, contexts, batch["pairs"], rate, self.config.max_count, self.config.power)

    def evaluate(self, params: Params) -> dict[str, float]:
        """Returns the cross-entropy of a held-out word's neighbour, under the softmax of the predicted log-counts.

        The training loss would not do: in a little text nearly every pair that occurs at all occurs once.
        """
        pairs = self._held_out_pairs
        if len(pairs) == 0:
            return {}
        word_ids = np.append(pairs["first"], pairs["second"])
        neighbour_ids = np.append(pairs["second"], pairs["first"])
        words = np.asarray(params["encoder"]["tokens"])
        contexts = np.asarray(params["contexts"]["tokens"])
        context_biases = np.asarray(params["glove"]["contexts"]["biases"])

        total_loss = 0.0
        batch_size = math.ceil(_MAX_EVAL_LOGITS / self.corpus.vocab_size)
        for start in range(0, len(word_ids), batch_size):
            batch = slice(start, start + batch_size)
            logits = words[word_ids[batch]] @ contexts.T + context_biases
            neighbour_logits = logits[np.arange(len(logits)), neighbour_ids[batch]]
            log_normalizers = scipy.special.logsumexp(logits[:, FIRST_WORD_ID:], axis=1)
            total_loss += float(np.sum(log_normalizers - neighbour_logits))
        return {"eval_loss": total_loss / len(word_ids)}

    def final_weights(self, params: Params) -> Params:
        """Returns the weights that the saved model keeps. As in the paper, a word's vector is the sum of its two.

        The loss leaves the origin free, since the biases can make up for any shift of a table, but cosines depend on
        it. So `center` puts it at the words' mean, in which each word has the weight that it has in the loss.
        """
        from lmjax.word_vectors.cooccurrence import row_totals

        words = np.array(params["encoder"]["tokens"], np.float32)
        contexts = np.array(params["contexts"]["tokens"], np.float32)
        if self.config.center:
            weights = row_totals(self.pairs, self.corpus.vocab_size, self.config.pair_weights)
            for table in (words, contexts):
                table[weights > 0] -= (weights / weights.sum()).astype(np.float32) @ table
        return {"encoder": {"tokens": words + contexts}, "contexts": {"tokens": contexts}}

    @cached_property
    def _held_out_pairs(self) -> np.ndarray:
        """A systematic sample of the held-out text's pairs, each drawn in proportion to its count."""
        if self.corpus.held_out is None:
            return self.pairs[:0]
        text, _ = self.corpus.held_out.split(self.config.EVAL_TOKENS)
        corpus = replace(self.corpus, train=text, key=digest([text.ids.tolist(), text.documents.tolist()]))
        pairs = _count_pairs(corpus, self.config.window, shuffle=False)
        if len(pairs) == 0:
            return pairs
        cells_per_pair = np.where(pairs["first"] == pairs["second"], 1.0, 2.0)
        cumulative_counts = np.cumsum(pairs["count"] * cells_per_pair)
        quantiles = (np.arange(_EVAL_PAIRS) + 0.5) * cumulative_counts[-1] / _EVAL_PAIRS
        return pairs[np.searchsorted(cumulative_counts, quantiles)]


def _count_pairs(corpus: WordCorpus, window: int, shuffle: bool) -> np.ndarray:
    """Returns the records ("first", "second", "count") of the pairs of words that occur within a window."""
    from lmjax.word_vectors.cooccurrence import Cooccurrence

    counts = Cooccurrence(corpus, window, harmonic=True)
    if shuffle:
        return counts.shuffled_pairs()
    return counts.pairs()
