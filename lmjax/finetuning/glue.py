"""Runs every task of the GLUE benchmark, averages the scores, and writes a submission for GLUE's server.

Each task has a workdir of its own inside the suite's, so the suite resumes as its runs do.
"""

import io
import logging
import statistics
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lmjax.common.errors import require
from lmjax.data.reading import ReadingContext
from lmjax.display.console import log_table
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.main_score import main_score, main_scores
from lmjax.finetuning.split_files import DataFiles, glue_folder, task_folder
from lmjax.finetuning.splits import read_splits
from lmjax.inference.loading import load
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model_predictor import predict_files, predictor_for_model
from lmjax.io.buckets import Directory
from lmjax.io.workdir_names import RUN
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer
from lmjax.tasks.catalog import find_task, normalize_task_name
from lmjax.tasks.glue import GLUE
from lmjax.training import hosts
from lmjax.workdir.run_record import read_data_record

logger = logging.getLogger(__name__)

Config = TypeVar("Config", bound=FinetuneConfig)

_SUBMISSION = "submission.zip"
_SUBMISSION_NAMES = {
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
"""The name that GLUE's server gives to each task's test set."""


class _TestSet(NamedTuple):
    """A test file, and the fine-tuned model that answers it."""

    file: Path
    model: str


def is_glue(task_name: str) -> bool:
    """Returns whether a value of `task` stands for all of GLUE's tasks."""
    return normalize_task_name(task_name) == "glue"


def run_glue(config: Config, run_task: Callable[[Config], dict[str, Any]]) -> dict[str, Any]:
    """Calls `run_task`, which fine-tunes or sweeps, for each of GLUE's tasks that has a train file under `data`."""
    hosts.initialize(config.train)
    data = glue_folder(config.data)
    workdir = (config.workdir or "runs/glue").rstrip("/")
    require(not config.eval_data, "`eval_data` names one task's file. Leave it out with `task=glue`.")
    task_configs = _task_configs(config, data, workdir)
    require(
        task_configs, f"`data={config.data}` has none of GLUE's folders (CoLA, SST-2, ...) with a train file in it."
    )
    _check_submission_is_ours(workdir)
    for task_config in task_configs.values():  # A fault in the last task's files is found before the first is trained.
        read_splits(task_config, read_data_record(task_config.workdir_name))

    results = {}
    for number, (name, task_config) in enumerate(task_configs.items(), start=1):
        logger.info(f"\nTask {number} of {len(task_configs)}: {name}")
        result = run_task(task_config)
        results[name] = result | {"score": main_score(find_task(name).main_scores, result)}

    average = statistics.fmean(result["score"] for result in results.values())
    _log_results(results, average)
    missing = [task.name for task in GLUE if task.name not in results]
    if missing:
        logger.warning(f"Left out of the average, since {data} has no train file for them: {', '.join(missing)}.")
    submission = _write_submission(Directory(workdir), _find_test_sets(data, results))
    return {"score": average, "missing": missing, "submission": submission, "tasks": results}


def _task_configs(config: Config, data: Path, workdir: str) -> dict[str, Config]:
    """Returns the config of each task whose folder has a train file."""
    if not (config.data and data.is_dir()):
        return {}
    configs = {}
    for task in GLUE:
        folder = task_folder(data, task.name)
        if folder and DataFiles(folder, task).split("train"):
            configs[task.name] = replace(config, task=task.name, data=str(folder), workdir=f"{workdir}/{task.name}")
    return configs


def _check_submission_is_ours(workdir: str) -> None:
    """Raises an error if the workdir holds a file with the submission's name that no run on GLUE has written."""
    if _SUBMISSION in Directory(workdir).names():
        has_runs = any(RUN in Directory(f"{workdir}/{task.name}").names() for task in GLUE)
        require(
            has_runs, f"`workdir={workdir}` holds {_SUBMISSION}, which the run would overwrite. Give another folder."
        )


def _log_results(results: Mapping[str, dict[str, Any]], average: float) -> None:
    rows = []
    for name, result in results.items():
        scores = main_scores(find_task(name).main_scores, result)
        metrics = ", ".join(f"{metric} {value:.1f}" for metric, value in scores.items())
        rows.append([name, result["examples"], metrics, result["score"]])
    rows.append(["macro-average", "", "", average])
    log_table(["task", "dev examples", "metrics", "score"], rows)


def _find_test_sets(data: Path, results: Mapping[str, dict[str, Any]]) -> dict[str, _TestSet]:
    """Returns the test sets that exist for the trained tasks, by their names in a submission."""
    test_sets = {}
    for task_name, result in results.items():
        task_files = DataFiles(data, find_task(task_name))
        candidates = {_SUBMISSION_NAMES[task_name]: task_files.split("test")}
        if task_name == "mnli":  # MNLI's model also answers the mismatched set and the diagnostic set.
            candidates["MNLI-mm"] = task_files.split("test_mismatched")
            candidates["AX"] = sorted([*data.glob("diagnostic/diagnostic.tsv*"), *data.glob("AX/*.tsv*")])
        for name, files in candidates.items():
            if files:
                test_sets[name] = _TestSet(files[0], result["model"])
    return test_sets


def _write_submission(workdir: Directory, test_sets: Mapping[str, _TestSet]) -> str | None:
    """Writes a zip file of the predictions on each test set. Returns its path, or None if there is no test set."""
    missing = [name for name in [*_SUBMISSION_NAMES.values(), "MNLI-mm", "AX"] if name not in test_sets]
    if missing:
        logger.warning(f"GLUE's server wants every test set, and the submission lacks {', '.join(missing)}.")
    if not test_sets:
        return None
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, test_set in test_sets.items():
            archive.writestr(f"{name}.tsv", _predict_test_set(test_set))
    if hosts.is_primary():
        workdir.write_bytes(_SUBMISSION, content.getvalue())
    return f"{workdir.location}/{_SUBMISSION}"


def _predict_test_set(test_set: _TestSet) -> str:
    """Returns the text of a submission's file: a header, and then each example's index and prediction."""
    model = load(test_set.model, "float32")
    options = ReadOptions()
    predictor = predictor_for_model(model, test_set.model, options)
    predictions = predict_files(
        predictor, model.weights, [test_set.file], options, ReadingContext(), TruncationCounter()
    )
    lines = [f"{index}\t{_format_prediction(answer)}\n" for index, (_, answer) in enumerate(predictions)]
    return "index\tprediction\n" + "".join(lines)


def _format_prediction(answer: Answer) -> str:
    if "value" not in answer:
        return answer["label"]
    similarity = min(max(answer["value"], 0), 5)  # STS-B's scale runs from 0 to 5.
    return f"{similarity:.3f}"
