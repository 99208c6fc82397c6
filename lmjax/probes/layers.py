"""How well a linear classifier reads each word's tag from each layer."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import flax.linen as nn
import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from lmjax.common.arrays import Array, Inputs, NamedArrays, Params
from lmjax.inference.batching import BatchRunner
from lmjax.inference.model import Model
from lmjax.models.task_model import encode_layers
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.probes.progress import with_progress
from lmjax.tasks.base.task import Window
from lmjax.tasks.tagging.passages import Passage
from lmjax.tasks.tagging.tag import Tag

logger = logging.getLogger(__name__)

PENALTY = 10.0
"""Times half the squared weights, beside the loss summed over the words."""

_MAX_LENGTH = 512
_ITERATIONS = 200


def layer_scores(model: Model, task: Tag, train: Sequence[Passage], dev: Sequence[Passage]) -> dict[str, Any]:
    """The task's main score for each layer from the embeddings up, and for giving each word its commonest tag."""
    length, (metric,) = min(model.config.max_length, _MAX_LENGTH), task.main_scores
    # Texts with spans are probed on their words too, so that the commonest tag of each word can be counted.
    train = [example._replace(is_raw=False) for example in train]
    dev = [example._replace(is_raw=False) for example in dev]
    taught = [window for group in task.featurize(train, model.tokenizer, length, True) for window in group]
    # Without their tags, so that one which training never saw is a miss and not an error.
    asked = task.featurize([example._replace(tags=None) for example in dev], model.tokenizer, length)
    tags = np.concatenate([window.features.token["tag"][window.features.token["scored"]] for window in taught])
    vectors, classes = (
        word_vectors(model, [*taught, *(window for group in asked for window in group)]),
        len(task.labels),
    )

    def score(logits: np.ndarray) -> float:
        words = iter(logits)
        outputs = ([_spread(window, words, classes) for window in group] for group in asked)
        return task.score(dev, list(map(task.decode, dev, asked, outputs)))[metric]

    scores = [
        score(fit_linear(layer[: len(tags)], tags, classes)(layer[len(tags) :]))
        for layer in with_progress(vectors, len(vectors), "layers")
    ]
    return {
        "metric": metric,
        metric: max(scores),
        "best_layer": int(np.argmax(scores)),
        "layers": scores,
        "commonest_tag": score(_by_word(train, tags, classes, dev)),
        "examples": len(dev),
        "train_examples": len(train),
    }


def word_vectors(model: Model, windows: Sequence[Window]) -> np.ndarray:
    """`[layer, word, width]`, at each word's first token."""
    scored = [window.features.token["scored"] for window in windows]
    starts = list(accumulate((int(flags.sum()) for flags in scored), initial=0))
    vectors = np.empty((model.config.layers + 1, starts[-1], model.config.width), np.float32)
    logger.info(f"Computing the layers of {starts[-1]:,} words, {vectors.nbytes / 1e9:.2g} GB.")

    def read(params: Params, inputs: Inputs, execution: ExecutionConfig) -> Array:
        return nn.apply(encode_layers, with_execution(model.module, execution))({"params": params}, inputs, 0, True)

    results = BatchRunner(read, model.config.max_length).run(model.params, [window.text for window in windows])
    found = (
        (index, layers[row, columns])
        for packed, layers in results
        for index, row, _, columns in packed.text_locations()
    )
    for index, layers in with_progress(found, len(windows), "windows"):
        vectors[:, starts[index] : starts[index + 1]] = layers[scored[index]].swapaxes(0, 1)
    return vectors


def fit_linear(vectors: np.ndarray, tags: np.ndarray, classes: int) -> Callable[[np.ndarray], np.ndarray]:
    """Logistic regression on standardised vectors, as a function from vectors to logits."""
    mean, deviation = vectors.mean(0, float).astype(np.float32), vectors.std(0, float).astype(np.float32)
    scale = np.where(deviation > 1e-6, deviation, 1)
    x, true = (vectors - mean) / scale, (np.arange(len(tags)), tags)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = flat[classes:].reshape(-1, classes), flat[:classes]
        logs = log_softmax(x @ weights.astype(np.float32) + bias, axis=1)
        errors = np.exp(logs)
        errors[true] -= 1
        gradient = np.append(errors.sum(0), x.T @ errors.astype(np.float32) + PENALTY * weights)
        return (PENALTY / 2 * np.square(weights).sum() - logs[true].sum()) / len(x), gradient / len(x)

    start, options = np.zeros((x.shape[1] + 1) * classes), {"maxiter": _ITERATIONS, "gtol": 1e-4}
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x.astype(np.float32)
    return lambda given: (given - mean) / scale @ best[classes:].reshape(-1, classes) + best[:classes]


def _spread(window: Window, words: Iterator[np.ndarray], classes: int) -> NamedArrays:
    """The next words' logits, at their tokens."""
    blank = np.zeros(classes)
    return NamedArrays(
        {"logits": np.array([next(words) if flag else blank for flag in window.features.token["scored"]])}
    )


def _by_word(train: Sequence[Passage], tags: np.ndarray, classes: int, dev: Sequence[Passage]) -> np.ndarray:
    """The log of how often each word of `dev` had each tag. The tags' overall shares settle ties and new words."""
    shares = (np.bincount(tags, minlength=classes) + 1) / (len(tags) + classes)
    counts: dict[str, np.ndarray] = defaultdict(shares.copy)
    for word, tag in zip((word for example in train for word in example.words.strings), tags, strict=True):
        counts[word][tag] += 1
    return np.log([counts[word] for example in dev for word in example.words.strings])
