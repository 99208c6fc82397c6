"""Many fine-tuning runs from one command: all of GLUE, and a sweep over settings and seeds.

Each run has a workdir of its own inside the suite's, so a suite resumes as its runs do.
"""

import io
import itertools
import logging
import statistics
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from lmjax.commands.evaluate import PredictConfig, predict
from lmjax.common.errors import require
from lmjax.config.presets import override
from lmjax.config.settings import settings
from lmjax.display.console import log_table
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.objective import main_score, main_scores
from lmjax.finetuning.run import finetune_task
from lmjax.finetuning.split_files import DataFiles, glue_folder, task_folder
from lmjax.finetuning.splits import read_splits
from lmjax.inference.loading import load
from lmjax.io.buckets import Directory
from lmjax.io.workdir_names import RUN
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.catalog import GLUE, find_task, plain_name
from lmjax.training import hosts
from lmjax.workdir.run_record import read_data_record

logger = logging.getLogger(__name__)
Config = TypeVar("Config", bound=FinetuneConfig)

_SUBMISSION = "submission.zip"
_SUBMITTED = {
    "cola": "CoLA",
    "sst2": "SST-2",
    "mrpc": "MRPC",
    "stsb": "STS-B",
    "qqp": "QQP",
    "mnli": "MNLI-m",
    "qnli": "QNLI",
    "rte": "RTE",
    "wnli": "WNLI",
}


@settings
class SweepConfig(FinetuneConfig):
    """Fine-tunes with each setting of a grid and each seed, and reports the mean and the spread. The grid is BERT's."""

    batch_sizes: tuple[int, ...] = (16, 32)
    """The batch sizes to try, with spaces between."""
    learning_rates: tuple[float, ...] | None = None
    """The peak rates to try; by default 5e-5, 3e-5 and 2e-5, or on word vectors 4e-3, 2e-3 and 1e-3."""
    epochs: tuple[float, ...] = (2, 3, 4)
    """The numbers of epochs to try."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """The seeds that each setting is run with."""


def finetune(config: FinetuneConfig) -> dict[str, Any]:
    """Starts or resumes the run, or each of GLUE's, and gives the scores on the dev split."""
    return _glue(config, finetune_task) if plain_name(config.task) == "glue" else finetune_task(config)


def sweep(config: SweepConfig) -> dict[str, Any]:
    """The best setting by its mean over the seeds, that setting's best model, and every setting's scores."""
    for flag, grid in (("batch_size", "batch_sizes"), ("learning_rate", "learning_rates"), ("seed", "seeds")):
        require(not getattr(config.train, flag), f"A sweep takes `{grid}` in place of `train.{flag}`.")
    require(not config.train.has_budget, "A sweep takes its budget from `epochs`.")
    hosts.join(config.train)
    config = replace(config, workdir=config.workdir or f"runs/{plain_name(config.task)}-sweep")
    return _glue(config, _sweep_task) if plain_name(config.task) == "glue" else _sweep_task(config)


def _sweep_task(config: SweepConfig) -> dict[str, Any]:
    rates = _usual_rates(config) if config.learning_rates is None else config.learning_rates
    grid: list[list[Any]] = [sorted(set(values)) for values in (config.batch_sizes, rates, config.epochs, config.seeds)]
    require(all(grid), "`batch_sizes`, `learning_rates`, `epochs` and `seeds` each take one value or more.")
    base = FinetuneConfig(**{field.name: getattr(config, field.name) for field in fields(FinetuneConfig)})

    def run(size: int, rate: float, epochs: float, seed: int) -> FinetuneConfig:
        train = {"train.batch_size": size, "train.learning_rate": rate, "train.epochs": epochs, "train.seed": seed}
        return override(
            base, {**train, "workdir": f"{config.workdir}/batch{size}-rate{rate:g}-epochs{epochs:g}-seed{seed}"}
        )

    plan = {(a, b, c): [run(a, b, c, seed) for seed in grid[3]] for a, b, c in itertools.product(*grid[:3])}
    settings: list[dict[str, Any]] = []
    first_run = next(iter(plan.values()))[0]
    task = read_splits(base, read_data_record(first_run.workdir or "")).task
    best_runs = []
    for (size, rate, epochs), runs in plan.items():
        logger.info(f"\nSetting {len(settings) + 1} of {len(plan)}: batch {size}, rate {rate:g}, {epochs:g} epochs")
        results = list(map(finetune_task, runs))
        scores = [main_score(task, result) for result in results]
        spread = {"mean": statistics.fmean(scores), "std": statistics.stdev(scores) if len(scores) > 1 else 0.0}
        settings.append({"batch_size": size, "learning_rate": rate, "epochs": epochs, **spread, "scores": scores})
        names = main_scores(task, results[0])
        means = {name: statistics.fmean(result[name] for result in results) for name in names}
        best_runs.append(
            {**means, "examples": results[0]["examples"], "model": results[scores.index(max(scores))]["model"]}
        )
    best = max(range(len(settings)), key=lambda index: settings[index]["mean"])
    rows = (
        [
            x["batch_size"],
            f"{x['learning_rate']:g}",
            f"{x['epochs']:g}",
            x["mean"],
            x["std"],
            "best" * (x is settings[best]),
        ]
        for x in settings
    )
    log_table(["batch", "rate", "epochs", "mean " + "/".join(task.main_scores), "std", ""], rows)
    return {**settings[best], **best_runs[best], "settings": settings}


def _usual_rates(config: SweepConfig) -> tuple[float, ...]:
    on_top = not config.model or config.freeze or not isinstance(load(config.model).config, TransformerConfig)
    return (4e-3, 2e-3, 1e-3) if on_top else (5e-5, 3e-5, 2e-5)


def _glue(config: Config, run: Callable[[Config], dict[str, Any]]) -> dict[str, Any]:
    hosts.join(config.train)
    data, workdir = glue_folder(config.data), (config.workdir or "runs/glue").rstrip("/")
    require(not config.eval_data, "`eval_data` names one task's file. Leave it out with `task=glue`.")
    folders = {task.name: task_folder(data, task.name) for task in GLUE} if config.data and data.is_dir() else {}
    runs = {
        name: replace(config, task=name, data=str(folder), workdir=f"{workdir}/{name}")
        for name, folder in folders.items()
        if folder and DataFiles(folder, find_task(name)).split("train")
    }
    require(runs, f"`data={config.data}` has none of GLUE's folders (CoLA, SST-2, ...) with a train file in it.")
    shelf = Directory(workdir)
    require(
        _SUBMISSION not in shelf.names() or any(RUN in Directory(f"{workdir}/{name}").names() for name in folders),
        f"`workdir={workdir}` holds {_SUBMISSION}, which the run would overwrite. Give another folder.",
    )
    for task_config in runs.values():  # a fault in the last task's files is found before the first is trained
        read_splits(task_config, read_data_record(task_config.workdir or ""))
    results: dict[str, dict[str, Any]] = {}
    rows = []
    for name, task_config in runs.items():
        logger.info(f"\nTask {len(results) + 1} of {len(runs)}: {name}")
        task, result = find_task(name), run(task_config)
        results[name] = result | {"score": main_score(task, result)}
        each = (f"{key} {value:.1f}" for key, value in main_scores(task, result).items())
        rows.append([name, result["examples"], ", ".join(each), results[name]["score"]])
    average, missing = statistics.fmean(x["score"] for x in results.values()), [x for x in folders if x not in runs]
    log_table(["task", "dev examples", "metrics", "score"], [*rows, ["macro-average", "", "", average]])
    if missing:
        logger.warning(f"Left out of the average, since {data} has no train file for them: {', '.join(missing)}.")
    submission = _write_submission(shelf, data, {name: x["model"] for name, x in results.items()})
    return {"score": average, "missing": missing, "submission": submission, "tasks": results}


def _test_sets(data: Path, models: dict[str, str]) -> Iterator[tuple[str, str, list[Path]]]:
    """Each file of a submission that these models can make: its name, its task and its inputs."""
    for task in models:
        files = DataFiles(data, find_task(task))
        yield _SUBMITTED[task], task, files.split("test")
        if task == "mnli":
            yield "MNLI-mm", task, files.split("test_mismatched")
            yield "AX", task, sorted([*data.glob("diagnostic/diagnostic.tsv*"), *data.glob("AX/*.tsv*")])


def _write_submission(workdir: Directory, data: Path, models: dict[str, str]) -> str | None:
    sets = {name: (task, files[0]) for name, task, files in _test_sets(data, models) if files}
    if lacking := [name for name in [*_SUBMITTED.values(), "MNLI-mm", "AX"] if name not in sets]:
        logger.warning(f"GLUE's server wants every test set, and the submission lacks {', '.join(lacking)}.")
    if not sets:
        return None
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, (task, file) in sets.items():
            answers: Any = predict(PredictConfig(model=models[task], input=str(file)))
            cells = (f"{min(max(x['value'], 0), 5):.3f}" if "value" in x else x["label"] for x in answers)
            archive.writestr(f"{name}.tsv", "index\tprediction\n" + "".join(f"{n}\t{x}\n" for n, x in enumerate(cells)))
    if hosts.is_first():
        workdir.write_bytes(_SUBMISSION, content.getvalue())
    return f"{workdir.location}/{_SUBMISSION}"
