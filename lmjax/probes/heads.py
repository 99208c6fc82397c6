"""The attention-head probe: which heads follow which dependency relations (Clark et al. 2019)."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import Array, Inputs, Params
from lmjax.common.errors import require
from lmjax.data.formats.probing.trees import ROOT, Tree
from lmjax.inference.jax_runner import JaxRunner
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.models.transformer import Transformer
from lmjax.nn.attention import ATTENTION_WEIGHTS
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.probes.attention_page import write_page
from lmjax.probes.config import SAMPLE_FIELDS, Probe, ProbeConfig
from lmjax.probes.logs import log_scores, with_progress
from lmjax.probes.sentences import prepare_sentence, sample_treebank
from lmjax.tokenizers.encoding import TokenSequence

_DIRECTIONS = ("dependent_to_head", "head_to_dependent")
_FOLDS = 10


def probe_treebank(config: ProbeConfig, picture: Path) -> dict[str, Any]:
    """Scores every attention head on the treebank in the config's `data`, and draws the best for each relation."""
    from lmjax.probes.pictures import draw_heads

    sample = sample_treebank(config, config.sample, config.max_words)
    result = head_scores(sample.model, sample.trees, sample.texts)
    columns = ["accuracy", "layer", "head", "direction", "offset_accuracy", "offset", "arcs"]
    log_scores("relation", result["relations"], result, columns)
    draw_heads(picture, result)
    return result | sample.report


def show_attention(config: ProbeConfig, page: Path) -> dict[str, Any]:
    """Writes an HTML page that draws every head's attention over the config's `sentence`."""
    model = load(config.model, config.dtype)
    sentence = str(config.sentence)
    text = prepare_sentence(model, model.tokenizer.encode([sentence])[0])
    _, weights = next(attention_weights(model, [text]))
    pieces = zip(text.offsets.tolist(), model.tokenizer.pieces(text.ids), strict=True)
    tokens = [sentence[start:end].strip() or piece for (start, end), piece in pieces]
    write_page(page, sentence, tokens, weights)
    return {"tokens": tokens, "layers": weights.shape[0], "heads": weights.shape[1]}


PROBE = Probe(
    probe_treebank, fields=("sentence", *SAMPLE_FIELDS), run_on_sentence=show_attention, sentence_suffixes=(".html",)
)


def attention_weights(
    model: Model, texts: Sequence[TokenSequence]
) -> Iterator[tuple[int, Float[np.ndarray, "layer head query key"]]]:
    """Yields each text's index and attention weights, in any order. Of an encoder-decoder, they are the encoder's."""
    require(isinstance(model.module, Transformer), "This model has no attention heads. Give a transformer.")

    def forward(params: Params, inputs: Inputs, execution: ExecutionConfig) -> list[Array]:
        module = with_execution(model.module, execution)
        _, collections = module.apply({"params": params}, inputs, mutable=ATTENTION_WEIGHTS)
        blocks = collections[ATTENTION_WEIGHTS]
        layers = []
        for number in range(len(blocks)):  # A block that several layers share has stored weights for each.
            layers += blocks[f"layer_{number}"]["self_attention"]["weights"]
        return [weights.astype(jnp.float32) for weights in layers]

    for packed, layers in JaxRunner(forward, model.config.max_length).run(model.params, texts):
        for index, row, _, tokens in packed.text_locations():
            yield index, np.stack([weights[row, :, tokens, tokens] for weights in layers])


@dataclass
class _CorrectArcs:
    """Counts of the dependency arcs that each attention head, and each fixed offset, predicts, fold by fold."""

    by_head: Int[np.ndarray, "fold direction layer head"]
    by_offset: Int[np.ndarray, "fold offset"]

    def __add__(self, other: "_CorrectArcs") -> "_CorrectArcs":
        return _CorrectArcs(self.by_head + other.by_head, self.by_offset + other.by_offset)

    @property
    def num_arcs(self) -> int:
        return int(self.by_offset.sum())  # Exactly one offset predicts each arc.


def head_scores(model: Model, trees: Sequence[Tree], texts: Sequence[TokenSequence]) -> dict[str, Any]:
    """Returns the best head and the best fixed offset over all arcs, and under "relations" for each, commonest first.

    The accuracies are cross-validated: each fold of sentences is scored with the head and the offset that are best on
    the other folds.
    """
    folds = _assign_folds(trees)
    longest = max(len(tree.words) for tree in trees)
    offsets = sorted(range(-longest, longest + 1), key=lambda offset: (abs(offset), -offset))  # The nearest wins a tie.

    counts: dict[str, _CorrectArcs] = {}
    for index, weights in with_progress(attention_weights(model, texts), len(texts), "sentences"):
        tree = trees[index]
        attended = _most_attended_words(weights, texts[index].words)
        for dependent, (parent, relation) in enumerate(zip(tree.heads, tree.relations, strict=True)):
            if parent == ROOT:
                continue
            is_correct = np.array([attended[..., dependent] == parent, attended[..., parent] == dependent])
            if relation not in counts:
                counts[relation] = _CorrectArcs(
                    by_head=np.zeros((_FOLDS, *is_correct.shape), int), by_offset=np.zeros((_FOLDS, len(offsets)), int)
                )
            fold = folds[tree.words]
            counts[relation].by_head[fold] += is_correct
            counts[relation].by_offset[fold, offsets.index(parent - dependent)] += 1

    overall = reduce(operator.add, counts.values())
    commonest_first = sorted(counts, key=lambda relation: (-counts[relation].num_arcs, relation))
    relations = {relation: _scores(counts[relation], overall, offsets) for relation in commonest_first}
    return _scores(overall, overall, offsets) | {"examples": len(trees), "relations": relations}


def _assign_folds(trees: Sequence[Tree]) -> dict[tuple[str, ...], int]:
    """Deals the sentences that have arcs out to the folds in turn. Copies of a sentence share its fold."""
    sentences = dict.fromkeys(tree.words for tree in trees if len(tree.words) > 1)
    require(sentences, "No sentence of `data` has more than one word, so there is no arc to score.")
    require(len(sentences) > 1, "A head is chosen on some sentences and scored on others. Give at least two.")
    return {words: number % _FOLDS for number, words in enumerate(sentences)}


def _most_attended_words(
    weights: Float[np.ndarray, "layer head query key"], word_of_token: Int[np.ndarray, " token"]
) -> Int[np.ndarray, "layer head word"]:
    """Returns the other word that each word attends to most, or `ROOT` if it attends to none."""
    num_words = word_of_token.max() + 1
    in_word = (word_of_token == np.arange(num_words)[:, None]).astype(weights.dtype)  # [word, token]
    # Attention is averaged over the attending word's tokens, and summed over the attended word's.
    between_words = in_word / in_word.sum(axis=1, keepdims=True) @ weights @ in_word.T
    to_others = between_words * (1 - np.eye(num_words))
    return np.where(to_others.any(axis=-1), to_others.argmax(axis=-1), ROOT)


def _scores(counts: _CorrectArcs, overall: _CorrectArcs, offsets: Sequence[int]) -> dict[str, Any]:
    """Returns the accuracies, and the head and the offset that are best on all folds. Layers and heads count from 1."""
    by_head = counts.by_head.sum(axis=0)
    direction, layer, head = map(int, np.unravel_index(by_head.argmax(), by_head.shape))
    return {
        "accuracy": 100 * _cross_validate(counts.by_head, overall.by_head) / counts.num_arcs,
        "layer": layer + 1,
        "head": head + 1,
        "direction": _DIRECTIONS[direction],
        "offset_accuracy": 100 * _cross_validate(counts.by_offset, overall.by_offset) / counts.num_arcs,
        "offset": offsets[counts.by_offset.sum(axis=0).argmax()],
        "arcs": counts.num_arcs,
    }


def _cross_validate(correct: Int[np.ndarray, "fold *choice"], tie_breaker: Int[np.ndarray, "fold *choice"]) -> int:
    """Sums each fold's correct arcs under the choice that is best on the other folds."""
    total = 0
    for fold in range(_FOLDS):
        on_other_folds = np.delete(correct, fold, axis=0).sum(axis=0)
        tie_scores = np.delete(tie_breaker, fold, axis=0).sum(axis=0)
        choice = np.where(on_other_folds == on_other_folds.max(), tie_scores, -1).argmax()
        total += int(correct[fold].flat[choice])
    return total
