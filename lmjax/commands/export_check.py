"""Compares an ONNX export with the model that it was made from, and refuses one that is damaged.

The export is run as `load` runs it, by its packed graph. A few of the examples then go through model.onnx too.
"""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lmjax.commands.export_config import ExportConfig
from lmjax.commands.export_examples import CheckData
from lmjax.common.errors import RunError, require
from lmjax.finetuning.main_score import main_score
from lmjax.inference.embedding import EmbeddingCounts
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.loading import load
from lmjax.inference.model import Model, backend_of
from lmjax.search.sts import sts_scores

logger = logging.getLogger(__name__)

_MAX_FLOAT32_ERROR = 0.01
_MAX_INT8_ERROR = 0.2
"""These two limit the outputs' relative error. Unit vectors that differ by 0.2 have a cosine of 0.98."""
_MIN_EXAMPLES_TO_TRUST = 200
"""With this many labelled examples, the score alone decides, and `_MAX_INT8_ERROR` does not apply."""
_CHANGES_BY_CHANCE = 2
"""Rounding flips answers that were nearly ties, so this many are accepted even if they cost more than `max_loss`."""


class _Outcome(NamedTuple):
    """What one of the two models gives on the data."""

    outputs: np.ndarray
    """Each text's vector, or all of a head's outputs in one flat array."""
    score: float | None


def check_export(source: Model, folder: Path, data: CheckData, config: ExportConfig) -> dict[str, Any]:
    """Returns how the outputs and the scores of the two models differ."""
    require(
        data.is_labelled or config.max_loss == ExportConfig().max_loss,
        "`max_loss` limits the loss in a score, and `data` has no labels to score. Name their column with `label`.",
    )
    run = _run_head if data.head else _run_embedder
    expected = run(source, data)
    found = run(load(folder), data)

    differences = found.outputs - expected.outputs
    result: dict[str, Any] = {"examples": len(data.examples), "largest_difference": float(abs(differences).max())}
    if data.head:
        # Logits that are all nearly equal would make any error look large, so their spread counts as at least 1.
        spread = max(expected.outputs.std(), 1)
        result["relative_error"] = float(np.sqrt(np.square(differences).mean()) / spread)
    else:
        result |= _compare_vectors(found.outputs, expected.outputs)
    if expected.score is not None and found.score is not None:
        result |= {"source_score": expected.score, "score": found.score, "score_loss": expected.score - found.score}
    _refuse_if_damaged(result, config)
    _check_padded_graph(source, folder, data, result["relative_error"], config)
    _log_differences(result, config)
    return result


def _run_head(model: Model, data: CheckData) -> _Outcome:
    assert data.head is not None
    predictor = backend_of(model).predictor(data.head)
    task = predictor.task
    calibration_factor, _ = task.logit_scaling
    all_outputs = []
    answers = []
    for example, windows, outputs in predictor.stream_outputs(backend_of(model).weights, data.examples):
        for window_outputs in outputs:
            all_outputs += [array.ravel() * calibration_factor for _, array in sorted(window_outputs.segment.items())]
            all_outputs += [array.ravel() for _, array in sorted(window_outputs.token.items())]
        answers.append(task.apply_thresholds(task.decode(example, windows, outputs)))
    score = None
    if data.is_labelled:
        score = main_score(task.main_scores, Evaluation.from_answers(task, data.examples, answers).scores)
    return _Outcome(np.concatenate(all_outputs), score)


def _run_embedder(model: Model, data: CheckData) -> _Outcome:
    """Embeds each example's first text. Labelled examples are pairs with a score, as for `evaluate --task=sts`."""
    embedder = backend_of(model).embedder(model.description.embedding)
    texts = [example.texts[0] for example in data.examples]
    chunks = embedder.stream(backend_of(model).weights, texts, embedder.plan(), EmbeddingCounts())
    vectors = np.concatenate(list(chunks))
    score = None
    if data.is_labelled:
        pairs = [example.texts for example in data.examples]
        score = sts_scores(model, pairs, [example.label for example in data.examples])["spearman"]
    return _Outcome(vectors, score)


def _compare_vectors(found: np.ndarray, expected: np.ndarray) -> dict[str, float]:
    lengths = np.linalg.norm(expected, axis=1)
    is_compared = lengths > 0  # A text without a known word has zeros in both.
    if not is_compared.any():
        return {"relative_error": 0.0}
    found = found[is_compared]
    expected = expected[is_compared]
    lengths = lengths[is_compared]
    cosines = (found * expected).sum(1) / np.maximum(np.linalg.norm(found, axis=1) * lengths, 1e-30)
    return {
        "relative_error": float((np.linalg.norm(found - expected, axis=1) / lengths).mean()),
        "mean_cosine": float(cosines.mean()),
        "lowest_cosine": float(cosines.min()),
    }


def _refuse_if_damaged(result: dict[str, Any], config: ExportConfig) -> None:
    error = result["relative_error"]
    if not config.int8:
        if not error <= _MAX_FLOAT32_ERROR:  # NaN fails this too.
            raise RunError(f"The export's outputs differ from the model's by {error:.1%}, so nothing was written.")
        return

    num_examples = result["examples"]
    if "score" in result:
        loss = result["score_loss"]
        loss_by_chance = 100 * _CHANGES_BY_CHANCE / num_examples
        require(
            loss <= max(config.max_loss, loss_by_chance) + 1e-6,
            f"Quantising damages this model: its score falls from {result['source_score']:.2f} to"
            f" {result['score']:.2f}, so nothing was written. Leave out `int8`, or accept that with"
            f" `max_loss={np.ceil(loss):g}`.",
        )
    require(
        error <= _MAX_INT8_ERROR or ("score" in result and num_examples >= _MIN_EXAMPLES_TO_TRUST),
        f"Quantising damages this model: its outputs change by {error:.0%}, so nothing was written. Leave out `int8`,"
        f" or give at least {_MIN_EXAMPLES_TO_TRUST} labelled examples as `data`, so that its score decides.",
    )


def _check_padded_graph(
    source: Model, folder: Path, data: CheckData, packed_error: float, config: ExportConfig
) -> None:
    """Both graphs have the same weights, so this one may not be much further from the model than the other."""
    from lmjax.commands.export_padded_check import padded_graph_error  # It needs the onnx extra.

    limit = _MAX_FLOAT32_ERROR
    if config.int8:
        limit = max(_MAX_INT8_ERROR, 2 * packed_error)
    error = padded_graph_error(source, folder, data)
    if not error <= limit:
        raise RunError(f"The outputs of model.onnx differ from the model's by {error:.1%}, so nothing was written.")


def _log_differences(result: dict[str, Any], config: ExportConfig) -> None:
    examples = "of your examples" if config.data else "built-in examples"
    message = (
        f"On {result['examples']:,} {examples}, the export's outputs differ from the model's by"
        f" {result['relative_error']:.2%}."
    )
    if "mean_cosine" in result:
        message += f" The two models' vectors have a mean cosine of {result['mean_cosine']:.4f}."
    if "score" in result:
        message += f" It scores {result['score']:.2f}, and the model {result['source_score']:.2f}."
    elif config.int8:
        message += " Give labelled `data` to compare their scores too."
    logger.info(message)
