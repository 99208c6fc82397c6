"""Which attention heads follow which dependency relations (Clark et al. 2019)."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Array, Inputs, Params
from lmjax.common.errors import require
from lmjax.data.formats.probing.trees import ROOT, Tree
from lmjax.inference.batching import BatchRunner
from lmjax.inference.model import Model
from lmjax.models.transformer import Transformer
from lmjax.nn.attention import ATTENTION_WEIGHTS
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.probes.progress import with_progress
from lmjax.tokenizers.tokenizer import TokenSequence

DIRECTIONS = ("dependent_to_head", "head_to_dependent")

_FOLDS = 10


def attentions(model: Model, texts: Sequence[TokenSequence]) -> Iterator[tuple[int, np.ndarray]]:
    """Each text's index and `[layer, head, query, key]`, in any order. Of an encoder-decoder, the encoder's."""
    require(isinstance(model.module, Transformer), "This model has no attention heads. Give a transformer.")

    def read(params: Params, inputs: Inputs, execution: ExecutionConfig) -> list[Array]:
        blocks = with_execution(model.module, execution).apply({"params": params}, inputs, mutable=ATTENTION_WEIGHTS)[
            1
        ][ATTENTION_WEIGHTS]
        return [
            weights.astype(jnp.float32)
            for n in range(len(blocks))
            for weights in blocks[f"layer_{n}"]["self_attention"]["weights"]
        ]

    for packed, layers in BatchRunner(read, model.config.max_length).run(model.params, texts):
        for index, row, _, columns in packed.text_locations():
            yield index, np.stack([weights[row, :, columns, columns] for weights in layers])


def between_words(weights: np.ndarray, words: np.ndarray) -> np.ndarray:
    """`[..., word, word]`: summed over the attended word's tokens, and averaged over the attending word's."""
    members = (words == np.arange(words.max() + 1)[:, None]).astype(weights.dtype)
    return members / members.sum(1, keepdims=True) @ weights @ members.T


@dataclass
class _Hits:
    """Counts of the dependency arcs that each attention head, and each fixed offset, predicts, fold by fold."""

    heads: np.ndarray
    """[fold, direction, layer, head]"""
    offsets: np.ndarray
    """[fold, offset]"""

    def __add__(self, other: "_Hits") -> "_Hits":
        return _Hits(self.heads + other.heads, self.offsets + other.offsets)

    @property
    def arcs(self) -> int:
        return int(self.offsets.sum())


def head_scores(model: Model, trees: Sequence[Tree], texts: Sequence[TokenSequence]) -> dict[str, Any]:
    """The best head and the best fixed offset over all arcs, and under `relations` for each, the commonest first.

    The accuracies are cross-validated: each fold of sentences is scored with the head and the offset that are best on
    the other folds.
    """
    folds = _assign_folds(trees)
    longest = max(len(tree.words) for tree in trees)
    offsets = sorted(range(-longest, longest + 1), key=lambda offset: (abs(offset), -offset))  # the nearest wins a tie
    hits: dict[str, _Hits] = {}
    for index, weights in with_progress(attentions(model, texts), len(texts), "sentences"):
        tree = trees[index]
        attended = _most_attended(weights, texts[index].words)
        for word, (head, relation) in enumerate(zip(tree.heads, tree.relations, strict=True)):
            if head == ROOT:
                continue
            right = np.array([attended[..., word] == head, attended[..., head] == word])
            if relation not in hits:
                hits[relation] = _Hits(np.zeros((_FOLDS, *right.shape), int), np.zeros((_FOLDS, len(offsets)), int))
            hits[relation].heads[folds[tree.words]] += right
            hits[relation].offsets[folds[tree.words], offsets.index(head - word)] += 1
    overall = reduce(operator.add, hits.values())
    order = sorted(hits, key=lambda relation: (-hits[relation].arcs, relation))
    relations = {relation: _scores(hits[relation], overall, offsets) for relation in order}
    return _scores(overall, overall, offsets) | {"examples": len(trees), "relations": relations}


def _assign_folds(trees: Sequence[Tree]) -> dict[tuple[str, ...], int]:
    """The sentences that have arcs are dealt out in turn. Copies of a sentence share its fold."""
    sentences = dict.fromkeys(tree.words for tree in trees if len(tree.words) > 1)
    require(sentences, "No sentence of `data` has more than one word, so there is no arc to score.")
    require(len(sentences) > 1, "A head is chosen on some sentences and scored on others. Give at least two.")
    return {words: number % _FOLDS for number, words in enumerate(sentences)}


def _most_attended(weights: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Gives `[layer, head, word]`: the other word that each word attends to most, or ROOT if there is none."""
    between = between_words(weights, words)
    others = between * (1 - np.eye(between.shape[-1]))
    return np.where(others.any(-1), others.argmax(-1), ROOT)


def _scores(hits: _Hits, overall: _Hits, offsets: Sequence[int]) -> dict[str, Any]:
    """The head and the offset that are named are the best on all folds together. Layers and heads count from 1."""
    by_head = hits.heads.sum(0)
    direction, layer, head = map(int, np.unravel_index(by_head.argmax(), by_head.shape))
    return {
        "accuracy": 100 * _held_out_hits(hits.heads, overall.heads) / hits.arcs,
        "layer": layer + 1,
        "head": head + 1,
        "direction": DIRECTIONS[direction],
        "offset_accuracy": 100 * _held_out_hits(hits.offsets, overall.offsets) / hits.arcs,
        "offset": offsets[hits.offsets.sum(0).argmax()],
        "arcs": hits.arcs,
    }


def _held_out_hits(hits: np.ndarray, overall: np.ndarray) -> int:
    """Sums each fold's hits under the choice that is best on the others. The arcs of all relations break ties."""
    total = 0
    for fold in range(_FOLDS):
        elsewhere = np.delete(hits, fold, axis=0).sum(0)
        overall_elsewhere = np.delete(overall, fold, axis=0).sum(0)
        choice = np.where(elsewhere == elsewhere.max(), overall_elsewhere, -1).argmax()
        total += int(hits[fold].flat[choice])
    return total
