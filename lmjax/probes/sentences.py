"""The sentences that a probe reads: a sample of a treebank, or the one that the user typed."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lmjax.common.errors import require
from lmjax.data.formats.probing.trees import Tree, read_trees
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.finetuning.examples import UNUSED_FILE
from lmjax.finetuning.split_files import DataFiles
from lmjax.finetuning.splits import report_omissions
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.probes.config import ProbeConfig
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.encoding import Encoding, TokenSequence

logger = logging.getLogger(__name__)

T = TypeVar("T")

MAX_SENTENCE_TOKENS = 128
_TOO_MANY_WORDS = SkipReason("over_max_words", "sentences of more words than `max_words`")
_TOO_MANY_TOKENS = SkipReason("too_long", "sentences of more tokens than the model reads")


class TreebankSample(NamedTuple):
    """Sentences of a treebank, tokenized for a model."""

    model: Model
    trees: list[Tree]
    texts: list[TokenSequence]
    """The tokens of each tree's sentence."""
    report: dict[str, Any]
    """The entries of the probe's result that say how the sentences were chosen, and what was left out."""


def sample_treebank(config: ProbeConfig, size: int | None, max_words: int | None) -> TreebankSample:
    """Reads the config's treebank and model, and draws up to `size` sentences of those that are short enough."""
    reading = ReadingContext()
    data = DataFiles(config.data, Tag("tag"))
    files = data.split_or_all("dev", "Give the file.")
    for stray in data.unused_files(files):
        reading.record_skip(UNUSED_FILE, str(stray))
    trees = [tree for file in files for tree in read_trees(file, config.encoding)]

    model = load(config.model, config.dtype)
    max_length = model.config.max_length
    usable = []
    for tree, encoding in zip(trees, model.tokenizer.encode_words([tree.words for tree in trees]), strict=True):
        text = model.tokenizer.prepare_for_model(encoding, None, max_length)
        if max_words and len(tree.words) > max_words:
            reading.record_skip(_TOO_MANY_WORDS, tree.where)
        elif text.truncated:
            reading.record_skip(_TOO_MANY_TOKENS, tree.where)
        else:
            usable.append((tree, text))
    limits = f"the model's {max_length} tokens"
    if max_words:
        limits = f"`max_words={max_words}` and {limits}"
    require(usable, f"No sentence of `data={config.data}` is within {limits}.")

    chosen = sample_in_order(usable, size, config.seed)
    scored = "those"
    if len(chosen) < len(usable):
        scored = f"{len(chosen):,} of them (`sample={size}`, `seed={config.seed}`)"
    logger.info(f"{len(usable):,} of {len(trees):,} sentences are within {limits}. Scoring {scored}.")
    sample = {"sentences": len(chosen), "of": len(trees), "max_words": max_words, "seed": config.seed}
    report = {"sample": sample} | report_omissions(reading)
    return TreebankSample(model, [tree for tree, _ in chosen], [text for _, text in chosen], report)


def sample_in_order(items: Sequence[T], size: int | None, seed: int) -> list[T]:
    """Returns a random sample of up to `size` items, or all if that is None, in their original order."""
    indices = np.random.default_rng(seed).permutation(len(items))[:size]
    return [items[index] for index in sorted(indices)]


def prepare_sentence(model: Model, encoding: Encoding) -> TokenSequence:
    """Adds the special tokens to the config's `sentence`, or raises a `UserError` if it is too long to draw."""
    max_length = min(model.config.max_length, MAX_SENTENCE_TOKENS)
    text = model.tokenizer.prepare_for_model(encoding, None, max_length)
    require(not text.truncated, f"`sentence` has more than {max_length} tokens. Give a shorter one.")
    return text
