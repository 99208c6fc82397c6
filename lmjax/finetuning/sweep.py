"""A grid search over batch sizes, learning rates and epochs, with several seeds for each setting.

Each run has a workdir of its own inside the sweep's, so a sweep resumes as its runs do.
"""

import itertools
import logging
import statistics
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from lmjax.common.errors import require
from lmjax.config.presets import override
from lmjax.display.console import log_table
from lmjax.finetuning.config import FinetuneConfig, SweepConfig
from lmjax.finetuning.main_score import main_score, main_scores
from lmjax.finetuning.schedule import sweep_learning_rates
from lmjax.finetuning.similarity.held_out import main_score_of
from lmjax.finetuning.similarity.splits import read_similarity_splits
from lmjax.finetuning.source_model import load_source_model
from lmjax.finetuning.splits import read_splits
from lmjax.workdir.run_record import read_data_record

logger = logging.getLogger(__name__)


class _Setting(NamedTuple):
    """One point of the grid."""

    batch_size: int
    learning_rate: float
    epochs: float


def sweep_task(config: SweepConfig, finetune: Callable[[FinetuneConfig], dict[str, Any]]) -> dict[str, Any]:
    """Runs `finetune` over the grid. Returns the best setting with its mean scores and best model, and all settings."""
    grid = _make_grid(config)
    seeds = sorted(set(config.seeds))
    require(grid and seeds, "`batch_sizes`, `learning_rates`, `epochs` and `seeds` each take one value or more.")
    runs = {setting: _run_configs(config, setting, seeds) for setting in grid}
    score_names = _score_names(runs[grid[0]][0])

    results = {}
    for number, setting in enumerate(grid, start=1):
        logger.info(
            f"\nSetting {number} of {len(grid)}: batch {setting.batch_size}, rate {setting.learning_rate:g},"
            f" {setting.epochs:g} epochs"
        )
        results[setting] = [finetune(run) for run in runs[setting]]

    summaries = {setting: _summarize_seeds(score_names, setting, results[setting]) for setting in grid}
    best = max(grid, key=lambda setting: summaries[setting]["mean"])
    _log_summaries(score_names, summaries, best)
    return summaries[best] | _best_result(score_names, results[best]) | {"settings": list(summaries.values())}


def _score_names(config: FinetuneConfig) -> Sequence[str]:
    """Returns the names of the scores that rank the runs. They depend on the labels, so the data is read."""
    if config.trains_similarity:
        return [main_score_of(read_similarity_splits(config).dev)]
    return read_splits(config, read_data_record(config.workdir_name)).task.main_scores


def _make_grid(config: SweepConfig) -> list[_Setting]:
    """Returns every combination of the batch sizes, learning rates and epochs, in rising order."""
    learning_rates = config.learning_rates
    if learning_rates is None:
        learning_rates = sweep_learning_rates(config, load_source_model(config).model.config)
    combinations = itertools.product(config.batch_sizes, learning_rates, config.epochs)
    return sorted({_Setting(*combination) for combination in combinations})


def _run_configs(config: SweepConfig, setting: _Setting, seeds: list[int]) -> list[FinetuneConfig]:
    """Returns the config of the setting's run with each seed."""
    base = FinetuneConfig(**{field.name: getattr(config, field.name) for field in fields(FinetuneConfig)})
    name = f"batch{setting.batch_size}-rate{setting.learning_rate:g}-epochs{setting.epochs:g}"
    changes = {f"train.{field}": value for field, value in setting._asdict().items()}
    return [
        override(base, changes | {"train.seed": seed, "workdir": f"{config.workdir}/{name}-seed{seed}"})
        for seed in seeds
    ]


def _summarize_seeds(score_names: Sequence[str], setting: _Setting, results: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the setting with each seed's main score, and with their mean and sample standard deviation."""
    scores = [main_score(score_names, result) for result in results]
    std = 0.0
    if len(scores) > 1:
        std = statistics.stdev(scores)
    return setting._asdict() | {"mean": statistics.fmean(scores), "std": std, "scores": scores}


def _best_result(score_names: Sequence[str], results: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the mean of each main score over one setting's seeds, and the model of the best seed."""
    means = {}
    for name in main_scores(score_names, results[0]):
        means[name] = statistics.fmean(result[name] for result in results)
    best_seed = max(results, key=lambda result: main_score(score_names, result))
    return means | {"examples": results[0]["examples"], "model": best_seed["model"]}


def _log_summaries(score_names: Sequence[str], summaries: dict[_Setting, dict[str, Any]], best: _Setting) -> None:
    rows = []
    for setting, summary in summaries.items():
        note = "best" if setting == best else ""
        batch_size, learning_rate, epochs = setting
        rows.append([batch_size, f"{learning_rate:g}", f"{epochs:g}", summary["mean"], summary["std"], note])
    log_table(["batch", "rate", "epochs", "mean " + "/".join(score_names), "std", ""], rows)
