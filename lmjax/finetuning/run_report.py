"""What a fine-tuning run reports beside its scores: counts, duplicates, the mix of layers, and the report's files."""

import logging
from collections.abc import Container, Mapping
from typing import Any

import jax

from lmjax.common.arrays import Params
from lmjax.finetuning.duplicates import count_duplicates, warn_of_duplicates
from lmjax.finetuning.features import Features, SplitFeatures
from lmjax.finetuning.report import log_label_scores, write_report
from lmjax.finetuning.splits import Splits, report_omissions
from lmjax.inference.evaluation import Evaluation
from lmjax.io.storage import atomic_folder_update
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.workdir.run_folder import REPORT, Workdir

logger = logging.getLogger(__name__)


def example_counts(head: HeadConfig, features: Features, splits: Splits) -> dict[str, Any]:
    """Returns the counts of the examples that are trained on, cut and left out. It warns of the last two."""
    truncation = features.truncation
    truncation.warn_if_cut(head.max_length, head.task, remedy=" `max_length` sets the limit.")
    counts = {"train_examples": features.train.num_examples, "cut": truncation.truncated}
    return counts | report_omissions(splits.reading)


def write_run_report(workdir: Workdir, evaluations: Mapping[str, Evaluation]) -> None:
    """Writes the report on each dev split into the workdir. MNLI's mismatched split gets a subfolder."""
    with atomic_folder_update(workdir.path / REPORT) as folder:
        for suffix, evaluation in evaluations.items():
            write_report(folder / suffix.lstrip("_"), evaluation)


def log_run_result(workdir: Workdir, evaluation: Evaluation, result: dict[str, Any]) -> None:
    """Logs each label's scores, any duplicates among the scored examples, and where the report is."""
    log_label_scores(evaluation.scores)
    if result.get("out_of_fold"):
        logger.info("These scores are of two models that saw half of the rows each. The saved one should be better.")
    warn_of_duplicates(result, evaluation.task.main_scores)
    logger.info(f"The held-out predictions and their report are in {workdir.name}/{REPORT}.")


def duplicate_scores(
    evaluations: Mapping[str, Evaluation], splits: Mapping[str, SplitFeatures], trained_hashes: Container[bytes]
) -> dict[str, Any]:
    """Returns the result's keys on each dev split's examples that were also trained on.

    `splits` has the same keys as `evaluations`.
    """
    result: dict[str, Any] = {}
    for suffix, evaluation in evaluations.items():
        duplicates = count_duplicates(evaluation, splits[suffix].hashes, trained_hashes)
        result |= {key + suffix: value for key, value in duplicates.items()}
    return result


def layer_mix(params: Params) -> dict[str, Any]:
    """Returns and logs the learned weight of each layer, from the lowest, and the scale, if the head reads a mix."""
    if "mix" not in params:
        return {}
    layer_weights = jax.nn.softmax(params["mix"]["logits"]).tolist()
    gamma = float(params["mix"]["gamma"])
    ratio = " : ".join(f"{weight:.2f}" for weight in layer_weights)
    logger.info(f"The layers are mixed as {ratio}, times {gamma:.2f}.")
    return {"mix": layer_weights, "gamma": gamma}
