"""Trees from how much masking one word moves another's vector: perturbed masking (Wu et al. 2020)."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from lmjax.common.arrays import Array, Inputs, Params, batched
from lmjax.common.errors import require
from lmjax.data.batching.packing import PackedBatch
from lmjax.data.formats.probing.trees import ROOT, Tree
from lmjax.inference.batching import BatchRunner, TextChunk
from lmjax.inference.model import Model
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.probes.progress import with_progress
from lmjax.tokenizers.tokenizer import TokenSequence

CHAINS = {
    "left_chain": (-1, False),
    "right_chain": (1, False),
    "closed_left_chain": (-1, True),
    "closed_right_chain": (1, True),
}

_CHUNK = 2048  # masked copies to hold at a time


def impacts(model: Model, texts: Sequence[TokenSequence], layer: int = -1) -> list[np.ndarray]:
    """For each text `[i, j]`: how far masking word j moves the vectors of the masked word i, on average."""
    require(
        isinstance(model.config, TransformerConfig) and not model.config.is_generative,
        "Perturbed masking needs a transformer that was trained with [MASK] and sees both sides, such as BERT.",
    )
    count = model.config.layers + 1
    require(layer % count > 0 and -count < layer < count, f"`layer={layer}` is outside the layers 1 to {count - 1}.")
    matrices = [np.zeros((text.words.max() + 1,) * 2) for text in texts]
    # One copy with both words masked serves [i, j] and [j, i].
    copies = [
        (index, words)
        for index, matrix in enumerate(matrices)
        for size in (1, 2)
        for words in combinations(range(len(matrix)), size)
    ]
    alone = {}
    found = _masked_vectors(model, ((texts[index], words) for index, words in copies), layer)
    for (index, words), vectors in zip(copies, with_progress(found, len(copies), "masked copies"), strict=True):
        if len(words) == 1:
            alone[words[0]] = vectors[0]
            continue
        for word, other, moved in zip(words, words[::-1], vectors, strict=True):
            matrices[index][word, other] = np.linalg.norm(moved - alone[word], axis=1).mean()
    return matrices


def chain(tree: Tree, step: int, closed: bool) -> list[int]:
    """The true root, and for each other word its neighbour to one side.

    The word at the end has none, and is a miss as in the paper; or, if `closed`, hangs on the root.
    """
    root, heads = tree.heads.index(ROOT), [word + step for word in range(len(tree.heads))]
    if closed:
        heads[0 if step < 0 else -1] = root
    heads[root] = ROOT
    return heads


def attachment_scores(trees: Sequence[Tree], predicted: Sequence[Sequence[int]]) -> dict[str, Any]:
    """The share of words that get their true head, also under each chain."""
    gold = np.concatenate([tree.heads for tree in trees])
    answers = {"uas": predicted} | {name: [chain(tree, *kind) for tree in trees] for name, kind in CHAINS.items()}
    scores = {name: 100 * float(np.mean(np.concatenate(heads) == gold)) for name, heads in answers.items()}
    return scores | {"examples": len(trees), "words": len(gold)}


def _masked_vectors(
    model: Model, copies: Iterable[tuple[TokenSequence, tuple[int, ...]]], layer: int
) -> Iterator[list[np.ndarray]]:
    """For each text with some words masked, each of those words' `[token, width]`."""

    def read(params: Params, inputs: Inputs, execution: ExecutionConfig) -> Array:
        layers: Any = with_execution(model.module, execution).apply({"params": params}, inputs)
        return layers[layer]

    def masked(group: list[tuple[TokenSequence, tuple[int, ...]]]) -> TextChunk:
        texts = [text.with_mask(np.isin(text.words, words), model.tokenizer.specials.mask) for text, words in group]
        return TextChunk(texts, features=[words for _, words in group])

    def unpack(packed: PackedBatch, vectors: np.ndarray, chunk: TextChunk) -> Iterator[list[np.ndarray]]:
        for index, row, _, columns in packed.text_locations():
            yield [vectors[row, columns][chunk.texts[index].words == word] for word in chunk.features[index]]

    runner = BatchRunner(read, model.config.max_length)
    for _, found in runner.stream(model.params, map(masked, batched(copies, _CHUNK)), unpack):
        yield from found
