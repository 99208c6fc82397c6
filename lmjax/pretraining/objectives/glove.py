"""GloVe (Pennington et al. 2014): weighted least squares on the logarithms of co-occurrence counts."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np
import scipy

from lmjax.common import randomness
from lmjax.common.arrays import Batch, Params
from lmjax.io.cache import digest
from lmjax.pretraining.objectives.vector_configs import GloveConfig
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.training.config import TrainConfig
from lmjax.training.objective import KernelObjective
from lmjax.word_vectors.cooccurrence import Cooccurrence, row_totals
from lmjax.word_vectors.glove_kernel import Side, train_on_pairs
from lmjax.word_vectors.word_corpus import WordCorpus

_SIDES = ("encoder", "contexts")
_LARGEST_BATCH, _FEWEST_STEPS = 1 << 18, 8
EVAL_TOKENS = 100_000
_EVAL_PAIRS = 1000
_EVAL_LOGITS = 1 << 22


class Glove(KernelObjective):
    """A row of a batch is a pair of words, learnt in both directions. It counts as one token."""

    def __init__(self, config: GloveConfig, corpus: WordCorpus, width: int, train: TrainConfig) -> None:
        self.config, self.corpus, self.width, self.seed = config, corpus, width, train.seed
        self.pairs = Cooccurrence(corpus, config.window, harmonic=True).shuffled_pairs()
        corpus.require_pairs()
        size = train.batch_size or min(math.ceil(len(self.pairs) / _FEWEST_STEPS), _LARGEST_BATCH)
        self.steps_per_epoch = math.ceil(len(self.pairs) / size)
        self.loss_weights = {"glove": 1.0}
        table = jax.ShapeDtypeStruct((corpus.vocab_size, width), np.float32)
        column = jax.ShapeDtypeStruct((corpus.vocab_size,), np.float32)
        self.shapes = _nested(
            {side: {"tokens": table, "biases": column, "token_sums": table, "bias_sums": column} for side in _SIDES}
        )

    def init(self) -> Params:
        random, size = np.random.default_rng(self.seed), self.corpus.vocab_size

        def side() -> dict[str, np.ndarray]:
            tokens = (random.random((size, self.width), np.float32) - 0.5) / self.width
            tokens[:FIRST_WORD_ID] = 0
            biases = np.zeros(size, np.float32)
            return Side(tokens, biases, np.ones_like(tokens), np.ones_like(biases))._asdict()

        return _nested({name: side() for name in _SIDES})

    def batch(self, step: int, progress: float) -> Batch:
        """A slice of the shuffled pairs. Each epoch takes the slices in an order of its own."""
        steps, size = self.steps_per_epoch, len(self.pairs)
        epoch, place = divmod(step, steps)
        part = randomness.permute_indices(np.array([place]), steps, randomness.bits(self.seed, "glove", epoch)).item()
        pairs = self.pairs[part * size // steps : (part + 1) * size // steps]
        return {"pairs": pairs, "tokens": np.ones(len(pairs), np.int32)}

    def update(self, params: Params, batch: Batch, rate: float) -> tuple[float, float]:
        words, contexts = _sides(params)
        return train_on_pairs(words, contexts, batch["pairs"], rate, self.config.max_count, self.config.power)

    def evaluate(self, params: Params) -> dict[str, float]:
        """The cross-entropy of a held-out word's neighbour, under the softmax of the log-counts that the model gives.

        The training loss would not do: in a little text nearly every pair that occurs at all occurs once.
        """
        given, neighbours = self._held_out_sample
        if not len(given):
            return {}
        words, contexts = _sides(jax.tree.map(np.asarray, params))
        loss, rows = 0.0, math.ceil(_EVAL_LOGITS / self.corpus.vocab_size)
        for start in range(0, len(given), rows):
            logits = words.tokens[given[start : start + rows]] @ contexts.tokens.T + contexts.biases
            chosen = logits[np.arange(len(logits)), neighbours[start : start + rows]]
            loss += float(np.sum(scipy.special.logsumexp(logits[:, FIRST_WORD_ID:], axis=1) - chosen))
        return {"eval_loss": loss / len(given)}

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        return -scores["eval_loss"]

    def final_weights(self, params: Params) -> Params:
        """The model to keep. As in the paper, a word's vector is the sum of its two.

        The loss leaves the origin free, since the biases can make up for any shift of a table, but cosines depend on
        it. So it is put at the words' mean, in which each has the weight that it has in the loss.
        """
        words, contexts = (np.array(params[side]["tokens"], np.float32) for side in _SIDES)
        if self.config.center:
            weights = row_totals(self.pairs, self.corpus.vocab_size, self.config.weight)
            for table in (words, contexts):
                table[weights > 0] -= (weights / weights.sum()).astype(np.float32) @ table
        return {"encoder": {"tokens": words + contexts}, "contexts": {"tokens": contexts}}

    @cached_property
    def _held_out_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Words and their neighbours, taken at even steps through the held-out counts."""
        nothing = np.zeros(0, int), np.zeros(0, int)
        if self.corpus.held_out is None:
            return nothing
        text, _ = self.corpus.held_out.split(EVAL_TOKENS)
        corpus = replace(self.corpus, train=text, key=digest([text.ids.tolist(), text.documents.tolist()]))
        pairs = Cooccurrence(corpus, self.config.window, harmonic=True).pairs()
        if not len(pairs):
            return nothing
        mass = np.cumsum(pairs["count"] * np.where(pairs["first"] == pairs["second"], 1.0, 2.0))
        sample = pairs[np.searchsorted(mass, (np.arange(_EVAL_PAIRS) + 0.5) * mass[-1] / _EVAL_PAIRS)]
        return np.append(sample["first"], sample["second"]), np.append(sample["second"], sample["first"])


def _nested(sides: Params) -> Params:
    """Leaves only the tables under the model's names, so that a checkpoint loads as a model."""
    tables = {name: {"tokens": side["tokens"]} for name, side in sides.items()}
    rest = {name: {part: x for part, x in side.items() if part != "tokens"} for name, side in sides.items()}
    return tables | {"glove": rest}


def _sides(params: Params) -> list[Side]:
    return [Side(**params[name], **params["glove"][name]) for name in _SIDES]
