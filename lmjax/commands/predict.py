"""`lmjax predict`: a fine-tuned model's answer for each row of a file."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lmjax.commands.progress import progress_over
from lmjax.commands.zero_shot import (
    ZeroShotOptions,
    load_zero_shot_model,
    read_candidates,
    refuse_zero_shot_settings,
    zero_shot_task,
)
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.corpus import tfds
from lmjax.data.files import find_files
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.split_files import DataFiles
from lmjax.inference.answer_options import with_answer_options
from lmjax.inference.loading import load
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model, backend_of
from lmjax.inference.model_predictor import predict_files, predictor_for_model, read_task_inputs
from lmjax.inference.prediction_files import PredictionFile
from lmjax.io.outputs import output_file
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.task import Answer, EmptyInput
from lmjax.tasks.catalog import find_task


@settings
class PredictConfig(ZeroShotOptions):
    """Prints a fine-tuned model's answer for each input row, as JSON.

    With `candidates`, an embedder or an entailment model classifies the rows without any fine-tuning.
    """

    model: str = ""
    """A fine-tuned model: a workdir, a checkpoint, a saved model, or a Hugging Face folder or hub name."""
    input: str = ""
    """A text file with one input a line (a tab between its texts), a table, or a file in the task's format."""
    output: str | None = None
    """A file to write instead: a table, with the answers beside the input's columns, or the task's own format."""
    overwrite: bool = False
    """Replace the output if it exists."""


def predict(config: PredictConfig) -> Iterator[Answer] | dict[str, Any]:
    """Streams an answer for each input row, in order. With `output`, writes the answers and returns their counts."""
    # Mistakes in the task's name and in the paths are reported before the model is loaded, which takes a while.
    task = None
    if config.task:
        task = find_task(config.task)
    is_tfds = config.input.startswith(tfds.PREFIX)
    files: list[Path] = []
    if not is_tfds:
        files = find_files(config.input, "input")
    output = None
    if config.output:
        output = output_file(config.output, config.overwrite, inputs=files)

    if config.candidates:
        model = _load_zero_shot_model(config, files)
        config = replace(config, labels=())  # They have been applied to the entailment model's own outputs.
    else:
        refuse_zero_shot_settings(config)
        model = load(config.model, config.dtype)
        require(
            model.description.head or not model.description.embedding,
            f"`model={config.model}` is an embedder, and has no task head."
            " Name the labels to choose from with `candidates`, or train a classifier with `lmjax finetune`.",
        )
        is_generative = isinstance(model.config, TransformerConfig) and model.config.is_generative
        require(
            model.description.head or task or not is_generative,
            f"`model={config.model}` has no task head. To translate or write text with it, use `lmjax generate`."
            " For another task, give it a head with `lmjax finetune`.",
        )
    predictor = predictor_for_model(model, config.model, config, task, config.max_length)
    predictor = with_answer_options(predictor, config)
    if is_tfds:
        files = DataFiles(config.input, predictor.task, "input").split_or_all(
            "test", "Name a split, as in tfds:NAME@test."
        )
    reading = ReadingContext()
    truncation = TruncationCounter()
    predictions = predict_files(predictor, backend_of(model).weights, files, config, reading, truncation)
    progress = progress_over(files, partial(read_task_inputs, predictor.task, files, config))
    if output is None:
        return _answers(predictions, progress)

    num_empty = 0

    def count_empty_inputs() -> Iterator[tuple[Any, Answer]]:
        nonlocal num_empty
        for example, answer in predictions:
            if isinstance(example, EmptyInput):
                num_empty += 1
            yield example, answer

    with progress:
        PredictionFile(output, predictor.task, files, config).write(count_empty_inputs())
    return {
        "examples": truncation.examples + num_empty,
        "empty": num_empty,
        "cut": truncation.truncated,
        "left_out": reading.counts(),
        "output": str(output),
    }


def _answers(predictions: Iterator[tuple[Any, Answer]], progress: AbstractContextManager) -> Iterator[Answer]:
    if sys.stdout.isatty():  # The answers show the progress themselves, and would break up a bar.
        progress = nullcontext()
    with progress:
        yield from (answer for _, answer in predictions)


def _load_zero_shot_model(config: PredictConfig, files: list[Path]) -> Model:
    task = zero_shot_task(config)
    rereadable_files = [file for file in files if file.is_file()]  # A pipe can be read only once, to be answered.
    inputs = (row for file in rereadable_files for row in task.read(file, config, ReadingContext(), labelled=False))
    return load_zero_shot_model(config, task, read_candidates(config.candidates), inputs)
