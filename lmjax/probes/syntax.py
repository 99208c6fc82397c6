"""The syntax probe: trees from how much masking one word moves another's vector (Wu et al. 2020)."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Array, Inputs, Params, batched
from lmjax.common.errors import require
from lmjax.data.batching.packing import PackedBatch
from lmjax.data.formats.probing.trees import ROOT, Tree
from lmjax.display.console import log_table
from lmjax.inference.batching import TextChunk
from lmjax.inference.jax_runner import JaxRunner
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.probes.config import SAMPLE_FIELDS, Probe, ProbeConfig
from lmjax.probes.eisner import best_tree
from lmjax.probes.logs import with_progress
from lmjax.probes.sentences import prepare_sentence, sample_treebank
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.words import split_words

logger = logging.getLogger(__name__)

_DEFAULT_SAMPLE = 100
_DEFAULT_MAX_WORDS = 20
_PICTURED_WORDS = 12  # The picture shows the sentence whose length is nearest to this.
_COPIES_PER_CHUNK = 2048
_PICTURE_TITLE = (
    "One of {examples:,} sentences. UAS over all, given the gold root: {uas:.1f}\nLeft chain {left_chain:.1f}"
    " (closed {closed_left_chain:.1f}), right chain {right_chain:.1f} (closed {closed_right_chain:.1f})"
)


class _Chain(NamedTuple):
    """A baseline that is given the true root, and attaches every other word to its neighbour on one side."""

    step: int
    closed: bool
    """Whether the word at the end, which has no neighbour, hangs on the root. As in the paper, it is else a miss."""

    def heads(self, tree: Tree) -> list[int]:
        root = tree.heads.index(ROOT)
        heads = [word + self.step for word in range(len(tree.heads))]
        if self.closed:
            end = 0 if self.step < 0 else -1
            heads[end] = root
        heads[root] = ROOT
        return heads


_BASELINES = {
    "left_chain": _Chain(step=-1, closed=False),
    "right_chain": _Chain(step=1, closed=False),
    "closed_left_chain": _Chain(step=-1, closed=True),
    "closed_right_chain": _Chain(step=1, closed=True),
}


class _MaskedCopy(NamedTuple):
    """One of the sentences, by its index, with one or two of its words masked."""

    sentence: int
    words: tuple[int, ...]


def probe_treebank(config: ProbeConfig, picture: Path) -> dict[str, Any]:
    """Scores the decoded trees against the treebank in the config's `data`, and draws one of them."""
    from lmjax.probes.pictures import draw_syntax

    sample = sample_treebank(config, config.sample or _DEFAULT_SAMPLE, config.max_words or _DEFAULT_MAX_WORDS)
    trees = sample.trees
    matrices = impact_matrices(sample.model, sample.texts, config.layer)
    heads = [best_tree(matrix, root=tree.heads.index(ROOT)) for matrix, tree in zip(matrices, trees, strict=True)]

    result: dict[str, Any] = {"uas": _attachment_score(trees, heads)}
    rows = [["perturbed masking", result["uas"]]]
    for name, chain in _BASELINES.items():
        result[name] = _attachment_score(trees, [chain.heads(tree) for tree in trees])
        rows.append([name.replace("_", " "), result[name]])
    num_words = sum(len(tree.words) for tree in trees)
    result |= {"examples": len(trees), "words": num_words, "root": "gold"}
    log_table(["trees", "UAS"], rows)
    logger.info(f"Each is given the gold root, and a closed chain hangs its end on it. All {num_words:,} words count.")

    shown = min(range(len(trees)), key=lambda index: abs(len(trees[index].words) - _PICTURED_WORDS))
    title = _PICTURE_TITLE.format_map(result)
    draw_syntax(picture, title, trees[shown].words, matrices[shown], heads[shown], gold=trees[shown].heads)
    return result | sample.report


def parse_sentence(config: ProbeConfig, picture: Path) -> dict[str, Any]:
    """Decodes and draws the tree of the config's `sentence`. The result's heads count from 1, and the root's is 0."""
    from lmjax.probes.pictures import draw_syntax

    model = load(config.model, config.dtype)
    words = split_words(str(config.sentence))
    text = prepare_sentence(model, model.tokenizer.encode_words([words])[0])
    (matrix,) = impact_matrices(model, [text], config.layer)
    heads = best_tree(matrix)

    names = dict(enumerate(words)) | {ROOT: "(root)"}
    log_table(["word", "head"], [[word, names[head]] for word, head in zip(words, heads, strict=True)])
    draw_syntax(picture, "The tree with the most impact", words, matrix, heads, gold=None)
    return {"words": words, "heads": [head + 1 for head in heads], "impact": matrix.tolist(), "root": "decoded"}


PROBE = Probe(probe_treebank, fields=("sentence", "layer", *SAMPLE_FIELDS), run_on_sentence=parse_sentence)


def impact_matrices(
    model: Model, texts: Sequence[TokenSequence], layer: int = -1
) -> list[Float[np.ndarray, "word word"]]:
    """Returns a matrix for each text. `[i, j]` is how far the vectors of the masked word i move if j is masked too."""
    require(
        isinstance(model.config, TransformerConfig) and not model.config.is_generative,
        "Perturbed masking needs a transformer that was trained with [MASK] and sees both sides, such as BERT.",
    )
    num_layers = model.config.layers
    require(1 <= abs(layer) <= num_layers, f"`layer={layer}` is outside the layers 1 to {num_layers}.")

    matrices = []
    copies = []
    for index, text in enumerate(texts):
        num_words = text.words.max() + 1
        matrices.append(np.zeros((num_words, num_words)))
        copies += [_MaskedCopy(index, (word,)) for word in range(num_words)]
        copies += [_MaskedCopy(index, pair) for pair in combinations(range(num_words), 2)]

    vectors_when_alone = {}  # of the current sentence, whose single words come before its pairs
    results = with_progress(_masked_word_vectors(model, texts, copies, layer), len(copies), "masked copies")
    for copy, vectors in zip(copies, results, strict=True):
        if len(copy.words) == 1:
            vectors_when_alone[copy.words[0]] = vectors[0]
            continue
        for word, other, moved in zip(copy.words, reversed(copy.words), vectors, strict=True):
            matrices[copy.sentence][word, other] = np.linalg.norm(moved - vectors_when_alone[word], axis=1).mean()
    return matrices


def _attachment_score(trees: Sequence[Tree], predicted_heads: Sequence[Sequence[int]]) -> float:
    """Returns the unlabelled attachment score (UAS): the percentage of the words that get their true head."""
    gold_heads = np.concatenate([tree.heads for tree in trees])
    return 100 * float(np.mean(np.concatenate(predicted_heads) == gold_heads))


def _masked_word_vectors(
    model: Model, texts: Sequence[TokenSequence], copies: Iterable[_MaskedCopy], layer: int
) -> Iterator[list[Float[np.ndarray, "token width"]]]:
    """Yields, for each copy, the vectors of each masked word's tokens."""
    mask_id = model.tokenizer.specials.mask

    def forward(params: Params, inputs: Inputs, execution: ExecutionConfig) -> Array:
        hidden_states: Any = with_execution(model.module, execution).apply({"params": params}, inputs)
        return hidden_states[layer]

    def make_chunk(group: list[_MaskedCopy]) -> TextChunk:
        masked_texts = []
        for copy in group:
            text = texts[copy.sentence]
            masked_texts.append(text.with_mask(np.isin(text.words, copy.words), mask_id))
        return TextChunk(masked_texts, features=[copy.words for copy in group])

    def unpack(packed: PackedBatch, vectors: np.ndarray, chunk: TextChunk) -> Iterator[list[np.ndarray]]:
        for index, row, _, tokens in packed.text_locations():
            word_of_token = chunk.texts[index].words
            yield [vectors[row, tokens][word_of_token == word] for word in chunk.features[index]]

    chunks = map(make_chunk, batched(copies, _COPIES_PER_CHUNK))
    for _, results in JaxRunner(forward, model.config.max_length).stream(model.params, chunks, unpack):
        yield from results
