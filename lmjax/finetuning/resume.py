"""Keeps a resumed fine-tuning run the same run, even if a later release of lmjax would plan it differently."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lmjax.config.presets import override
from lmjax.data.files import find_files, fingerprint
from lmjax.finetuning.classifier.calibration import without_tuning_on_trained
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.duplicates import unpack_hashes
from lmjax.finetuning.initial_model import InitialModel
from lmjax.finetuning.run_report import write_run_report
from lmjax.finetuning.schedule import Schedule
from lmjax.finetuning.splits import Splits
from lmjax.inference.loading import load
from lmjax.inference.make_predictor import make_predictor
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model
from lmjax.inference.saved_model import EMBEDDING_PARTS, ModelDescription, read_description
from lmjax.io.buckets import Directory
from lmjax.io.workdir_names import CHECKPOINTS, MODEL
from lmjax.models.weights import fingerprint_weights
from lmjax.tasks.base.task import Task
from lmjax.training import hosts
from lmjax.training.precision import fastest_dtype
from lmjax.workdir.run_folder import REPORT, Workdir


def hash_inputs(
    config: FinetuneConfig, source: Model, initial: InitialModel, splits: Splits, data_record: Mapping[str, Any]
) -> dict[str, str | None]:
    """Returns a hash of the content of each setting's files. A resumed run's files may move, but not change."""
    hashes = {
        "model": _hash_source_model(config, source, data_record),
        "vectors": None,
        "data": fingerprint(splits.train_files),
        "eval_data": fingerprint(splits.dev_files),
    }
    if config.vectors:
        hashes["vectors"] = fingerprint_weights(initial.weights["words"])
    if config.unlabelled:
        hashes["unlabelled"] = fingerprint(find_files(config.unlabelled, "unlabelled"))
    if splits.task.is_user_defined:
        hashes["task"] = fingerprint([Path(config.task).expanduser()])
    return hashes


def with_stored_description(initial: InitialModel, workdir: Workdir) -> InitialModel:
    """Returns the model with the head, task and tokenizer that a resumed run stored. A new run's model is unchanged."""
    tokenizer = workdir.tokenizer
    if tokenizer is None:
        return initial
    planned = initial.description
    stored = _with_task_code(read_description(workdir.path / CHECKPOINTS), planned.task_head.task)
    weights = dict(initial.weights)
    if stored.head != planned.head:
        weights.pop("head", None)  # The planned weights may not fit the stored head.
    if stored.config.token_types != planned.config.token_types:
        weights["encoder"] = load(workdir.name).params  # Only the run's own weights have the token types that it uses.
    return InitialModel(replace(stored, trained_texts=planned.trained_texts), tokenizer, weights)


def write_missing_report(workdir: Workdir, config: FinetuneConfig, splits: Splits) -> None:
    """Writes the report of a finished run that was killed after it had saved its model, if it has a dev split."""
    if hosts.is_multi_host() or not splits.dev or Directory(f"{workdir.name}/{REPORT}").paths():
        return
    model = load(f"{workdir.name}/{MODEL}", config.dtype or fastest_dtype())
    head = _with_task_code(model.description, splits.task).task_head
    predictor = make_predictor(head, model.module, model.tokenizer)
    evaluations = {}
    for suffix, examples in splits.dev.items():
        answers = predictor.raw_answers(model.weights, examples, TruncationCounter())
        if splits.calibration == "dev":
            answers = without_tuning_on_trained(answers, unpack_hashes(model.description.trained_texts))
        if splits.calibration in ("folds", "held_out"):
            evaluations[suffix] = answers.evaluate(head.task)
        else:
            evaluations[suffix] = answers.tune_and_evaluate(head.task)
    write_run_report(workdir, evaluations)


def _with_task_code(description: ModelDescription, task: Task) -> ModelDescription:
    """Puts a task that is defined in the user's own file back into a stored description, which holds no code."""
    if not task.is_user_defined:
        return description
    return replace(description, head=replace(description.task_head, task=task))


def with_stored_schedule(config: FinetuneConfig, schedule: Schedule, workdir: Workdir) -> FinetuneConfig:
    """Returns the config with its rates and budget filled in. A new run stores the schedule's, for use on resuming."""
    defaults: dict[str, Any] = {"head_learning_rate": schedule.head_learning_rate}
    if schedule.epochs != config.train.epochs:
        defaults["train.epochs"] = schedule.epochs
    if schedule.learning_rate != config.train.learning_rate:
        defaults["train.learning_rate"] = schedule.learning_rate
    if schedule.eval_every != config.train.eval_every:
        defaults["train.eval_every"] = schedule.eval_every
    return override(config, workdir.record_defaults(defaults))


def _hash_source_model(config: FinetuneConfig, source: Model, data_record: Mapping[str, Any]) -> str:
    """Hashes the source model's weights. For a run that the first release began, it does so as that release did."""
    if data_record["rules_version"] != 1:
        return fingerprint_weights(source.weights)
    first_model = data_record.get("first_model", {})
    if first_model.get("name") == config.model and source.config.token_types == 1:
        return first_model["hash"]  # That release may have hashed a second token type, which is no longer loaded.
    return fingerprint_weights({part: value for part, value in source.weights.items() if part not in EMBEDDING_PARTS})
