"""The layer probe: how well a linear classifier reads each word's tag from each layer."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Array, Inputs, NamedArrays, Params
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.registry import TABLE_FORMATS
from lmjax.display.console import log_table
from lmjax.finetuning.config import TaskData
from lmjax.finetuning.splits import read_splits, report_omissions
from lmjax.inference.jax_runner import JaxRunner
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.models.linear_probe import fit_logistic_regression
from lmjax.models.task_model import encode_layers
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.probes.config import TABLE_FIELDS, Probe, ProbeConfig
from lmjax.probes.logs import with_progress
from lmjax.probes.sentences import sample_in_order
from lmjax.tasks.base.task import Window
from lmjax.tasks.tagging.passages import Passage
from lmjax.tasks.tagging.tag import Tag

logger = logging.getLogger(__name__)

L2_PENALTY = 10.0
"""The factor of half the classifier's squared weights, beside the loss summed over the words."""

_DEFAULT_SAMPLE = 1000
_MAX_LENGTH = 512
_ALSO_SCORED = SkipReason("also_scored", "training sentences that are also among those to score")


def probe_tags(config: ProbeConfig, picture: Path) -> dict[str, Any]:
    """Trains and scores a classifier on each layer, with the tagged sentences in the config's `data`."""
    from lmjax.probes.pictures import draw_layers

    data_fields = {name: getattr(config, name) for name in ("data", "eval_data", "encoding", *TABLE_FIELDS)}
    splits = read_splits(TaskData(task="tag", **data_fields))
    assert isinstance(splits.task, Tag)
    size = config.sample or _DEFAULT_SAMPLE
    all_dev = list(splits.dev[""])
    all_train = list(splits.train)
    dev = sample_in_order(all_dev, size, config.seed)
    train = _without_dev_sentences(sample_in_order(all_train, size, config.seed), dev, splits.reading)
    logger.info(
        f"Training on {len(train):,} of {len(all_train):,} sentences, and scoring {len(dev):,} of {len(all_dev):,}"
        f" (`sample={size}`, `seed={config.seed}`)."
    )

    result = layer_scores(load(config.model, config.dtype), splits.task, train, dev)
    rows = [[str(layer), score] for layer, score in enumerate(result["layers"])]
    log_table(["layer", result["metric"]], [*rows, ["each word's commonest tag", result["commonest_tag"]]])
    draw_layers(picture, result)

    train_sentences = set(map(_caseless_words, train))
    result["duplicates"] = sum(_caseless_words(example) in train_sentences for example in dev)
    result["sample"] = {"sentences": size, "of": len(all_dev), "train_of": len(all_train), "seed": config.seed}
    return result | report_omissions(splits.reading)


PROBE = Probe(
    probe_tags, fields=("eval_data", "sample", "seed", *TABLE_FIELDS), data_formats=(*Tag.data_formats, *TABLE_FORMATS)
)


def layer_scores(model: Model, task: Tag, train: Sequence[Passage], dev: Sequence[Passage]) -> dict[str, Any]:
    """Returns the task's main score for each layer from the embeddings up, and for each word's commonest tag."""
    (metric,) = task.main_scores
    num_tags = len(task.labels)
    max_length = min(model.config.max_length, _MAX_LENGTH)
    # Texts with spans are probed on their words too, so that the commonest tag of each word can be counted.
    train = [example._replace(is_raw=False) for example in train]
    dev = [example._replace(is_raw=False) for example in dev]

    # A window is a sentence, or a part of one that is too long for the model.
    train_windows = list(chain.from_iterable(task.featurize(train, model.tokenizer, max_length, True)))
    train_tags = np.concatenate([window.features.token["tag"][_starts_word(window)] for window in train_windows])
    # The dev sentences go in without their tags, so that a tag that training never saw is a miss and not an error.
    dev_windows = task.featurize([example._replace(tags=None) for example in dev], model.tokenizer, max_length)
    vectors = _word_vectors(model, [*train_windows, *chain.from_iterable(dev_windows)])

    def score(logits: Float[np.ndarray, "word tag"]) -> float:
        word_logits = iter(logits)
        answers = []
        for example, windows in zip(dev, dev_windows, strict=True):
            outputs = [_token_logits(window, word_logits, num_tags) for window in windows]
            answers.append(task.decode(example, windows, outputs))
        return task.score(dev, answers)[metric]

    scores = []
    for layer in with_progress(vectors, len(vectors), "layers"):
        train_vectors, dev_vectors = np.split(layer, [len(train_tags)])
        probe = fit_logistic_regression(train_vectors, train_tags, num_tags, l2_penalty=L2_PENALTY, standardize=True)
        scores.append(score(probe.logits(dev_vectors)))
    return {
        "metric": metric,
        metric: max(scores),
        "best_layer": int(np.argmax(scores)),
        "layers": scores,
        "commonest_tag": score(_tag_count_logits(train, train_tags, num_tags, dev)),
        "examples": len(dev),
        "train_examples": len(train),
    }


def _word_vectors(model: Model, windows: Sequence[Window]) -> Float[np.ndarray, "layer word width"]:
    """Returns every layer's vector at the first token of each word, in the order of the windows."""
    starts = list(accumulate((int(_starts_word(window).sum()) for window in windows), initial=0))
    num_words = starts[-1]
    vectors = np.empty((model.config.layers + 1, num_words, model.config.width), np.float32)
    logger.info(f"Computing the layers of {num_words:,} words, {vectors.nbytes / 1e9:.2g} GB.")

    def forward(params: Params, inputs: Inputs, execution: ExecutionConfig) -> Array:
        return nn.apply(encode_layers, with_execution(model.module, execution))({"params": params}, inputs, 0, True)

    def layers_by_window() -> Iterator[tuple[int, Float[np.ndarray, "token layer width"]]]:
        runner = JaxRunner(forward, model.config.max_length)
        for packed, layers in runner.run(model.params, [window.text for window in windows]):
            for index, row, _, tokens in packed.text_locations():
                yield index, layers[row, tokens]

    for index, layers in with_progress(layers_by_window(), len(windows), "windows"):
        vectors[:, starts[index] : starts[index + 1]] = layers[_starts_word(windows[index])].swapaxes(0, 1)
    return vectors


def _starts_word(window: Window) -> np.ndarray:
    """Returns whether each token is the one at which a word is tagged."""
    return window.features.token["scored"]


def _token_logits(window: Window, word_logits: Iterator[np.ndarray], num_tags: int) -> NamedArrays:
    """Takes the logits of a window's words from the iterator, and lays them out as a tagging head's output."""
    starts_word = _starts_word(window)
    logits = np.zeros((len(starts_word), num_tags))
    for token in np.flatnonzero(starts_word):
        logits[token] = next(word_logits)
    return NamedArrays({"logits": logits})


def _tag_count_logits(
    train: Sequence[Passage], train_tags: np.ndarray, num_tags: int, dev: Sequence[Passage]
) -> Float[np.ndarray, "word tag"]:
    """Returns the log of how often each dev word had each tag. The tags' overall shares settle ties and new words."""
    tag_shares = (np.bincount(train_tags, minlength=num_tags) + 1) / (len(train_tags) + num_tags)
    counts: dict[str, np.ndarray] = defaultdict(tag_shares.copy)
    for word, tag in zip(_all_words(train), train_tags, strict=True):
        counts[word][tag] += 1
    return np.log([counts[word] for word in _all_words(dev)])


def _without_dev_sentences(train: list[Passage], dev: Sequence[Passage], reading: ReadingContext) -> list[Passage]:
    """Drops the training sentences that are also scored, unless that would leave none to train on."""
    dev_sentences = set(map(_caseless_words, dev))
    kept = [example for example in train if _caseless_words(example) not in dev_sentences]
    if not kept:
        logger.warning("Every training sentence is also scored, so the scores show only what a layer can memorise.")
        return train
    for example in train:
        if _caseless_words(example) in dev_sentences:
            reading.record_skip(_ALSO_SCORED, example.where)
    return kept


def _all_words(examples: Sequence[Passage]) -> Iterator[str]:
    return chain.from_iterable(example.words.strings for example in examples)


def _caseless_words(example: Passage) -> tuple[str, ...]:
    return tuple(word.casefold() for word in example.words.strings)
