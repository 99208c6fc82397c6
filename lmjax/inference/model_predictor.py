"""Applies a loaded model to a task's files, which may be laid out differently from those that it was trained on."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.data.reading import ReadingContext
from lmjax.inference.empty_inputs import answer_with_empty_inputs
from lmjax.inference.max_length import TruncationCounter, check_max_length
from lmjax.inference.model import Model, backend_of
from lmjax.inference.predictor import Predictor
from lmjax.inference.winograd_cloze import WinogradClozePredictor
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, Task
from lmjax.tasks.winograd.wsc import Winograd

logger = logging.getLogger(__name__)

_MAX_SHOWN_LABELS = 8


def predictor_for_model(
    model: Model, model_name: str, options: ReadOptions, task: Task | None = None, max_length: int | None = None
) -> Predictor | WinogradClozePredictor:
    """Returns the predictor with which the model answers `task`, or by default the task that it was trained for.

    `options.labels` renames the outputs of the model's head. `model_name` is used only in error messages.
    """
    if model.description.head is None and task:
        zero_shot = _zero_shot_predictor(model, task, options, max_length)
        if zero_shot:
            return zero_shot

    head = model.description.task_head
    trained_task = head.task
    if task:
        trained_task = trained_task.with_code_of(task)
    if options.labels:
        trained_task = _rename_labels(trained_task, options.labels)
    task = _match_trained_task(task, trained_task, replace(options, labels=()), model_name)
    require(
        not head.prompt or task.can_be_text,
        f"{model_name} writes its answers, which cannot serve the task {task.name}. Fine-tune with `as_text=false`.",
    )

    max_length = max_length or head.max_length
    check_max_length(max_length, model.config.max_length)
    predictor = backend_of(model).predictor(replace(head, task=task, max_length=max_length))
    if task.is_user_defined:  # The task's file may have changed since the model was trained.
        backend_of(model).check_head(predictor.head, f"{model_name}, under the head that `task` gives")
    return predictor


def predict_files(
    predictor: Predictor | WinogradClozePredictor,
    weights: Params,
    files: Iterable[Path],
    options: ReadOptions,
    reading: ReadingContext,
    truncation: TruncationCounter,
) -> Iterator[tuple[Any, Answer]]:
    """Streams each input in the files with its answer, in order. An input without text gets an empty answer."""
    task = predictor.task
    inputs = read_task_inputs(task, files, options, reading)
    yield from answer_with_empty_inputs(task, inputs, lambda examples: predictor.predict(weights, examples, truncation))
    reading.warn()


def read_task_inputs(task: Task, files: Iterable[Path], options: ReadOptions, reading: ReadingContext) -> Iterator[Any]:
    """Streams the files' unlabelled examples, with an `EmptyInput` for each row without text."""
    for file in files:
        yield from task.read(file, options, reading, labelled=False)


def _zero_shot_predictor(
    model: Model, task: Task, options: ReadOptions, max_length: int | None
) -> Predictor | WinogradClozePredictor | None:
    """Returns a predictor that needs no task head, or None if the pretrained model cannot answer the task alone.

    A masked LM answers Winograd schemas by filling in the pronoun, and an encoder-decoder such as T5 writes answers.
    """
    if task.can_be_cloze:
        return WinogradClozePredictor(model, cast(Winograd, task))
    if "decoder" not in backend_of(model).weights:
        return None
    task = task.with_options(options)
    if not task.can_be_text:
        return None
    max_length = max_length or model.config.max_length
    check_max_length(max_length, model.config.max_length)
    head = HeadConfig(task, pooling=None, max_length=max_length, prompt=task.name)
    return backend_of(model).predictor(head)


def _rename_labels(task: Task, labels: tuple[str, ...]) -> Task:
    """Returns the task with new names for its head's outputs."""
    old_labels = task.output_labels
    require(len(old_labels) == len(labels), f"`labels` names {len(labels)}, and the model has {len(old_labels)}.")
    renamed_task = task.with_options(ReadOptions(labels=labels))
    changes = ", ".join(f"{old!r} as {new!r}" for old, new in zip(old_labels, labels, strict=True))
    logger.info(f"`labels` renames the model's outputs, and changes nothing of what they mean: {changes}.")
    return renamed_task


def _match_trained_task(task: Task | None, trained_task: Task, options: ReadOptions, model_name: str) -> Task:
    """Returns the requested task with its labels in the order of the trained head's outputs."""
    if task is None or task.name == trained_task.name:
        task = trained_task
    matched_task = task.with_options(options).with_head_of(trained_task)
    if matched_task is not None:
        return matched_task.with_options(options).with_calibration_of(trained_task)

    trained_for = trained_task.name
    labels = trained_task.output_labels
    if labels:
        trained_for += f" ({', '.join(labels[:_MAX_SHOWN_LABELS])})"
    raise UserError(
        f"{model_name} was trained for {trained_for}, whose inputs or labels differ from those asked for."
        " Check `task` and `text_pair`, or name the model's labels with `labels`."
    )
