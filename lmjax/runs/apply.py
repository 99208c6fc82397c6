"""Using a model on files: `evaluate`, `predict` and `embed`."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lmjax.data.files import find_files
from lmjax.errors import UserError, require
from lmjax.pretrained.loading import load
from lmjax.runs.finetune import prepare, read_examples
from lmjax.storage import staged
from lmjax.tasks.catalog import find_task
from lmjax.tasks.classify import Classify
from lmjax.tasks.objective import Predictor
from lmjax.tasks.splits import find_split, task_files
from lmjax.tasks.task import Prediction, ReadOptions
from lmjax.training.devices import DTypeName

_CHUNK = 4096  # rows held in memory at a time


@dataclass(frozen=True)
class _UseConfig(ReadOptions):
    model: str = ""
    """A workdir, a checkpoint, a saved model, or a Hugging Face folder or hub name."""
    dtype: DTypeName = "float32"
    """The type of the matrix products."""


@dataclass(frozen=True)
class EvaluateConfig(_UseConfig):
    """Scores a fine-tuned model on labelled examples."""

    task: str | None = None
    """How the data is read and scored; by default as for the model's own task."""
    data: str = ""
    """The task's folder, or a file, which is scored whole."""
    split: str = "dev"
    """The split to score in a folder: train, dev, test, or a file's name such as dev_mismatched."""


@dataclass(frozen=True)
class PredictConfig(_UseConfig):
    """Prints a fine-tuned model's answer for each input row, as JSON."""

    input: str = ""
    """A text file with one input a line (a tab between the texts of a pair), or a table."""


@dataclass(frozen=True)
class EmbedConfig(_UseConfig):
    """Writes one vector for each input row, as a NumPy file."""

    input: str = ""
    """A text file with one text a line, or a table."""
    output: str = "vectors.npy"
    """The file to write."""
    pooling: Literal["mean", "cls"] = "mean"
    """The mean over a text's tokens, special ones included, or its first token."""
    layer: int = -1
    """The layer to pool: 0 is the embeddings, -1 the last."""
    overwrite: bool = False
    """Replace the output if it exists."""


def evaluate(config: EvaluateConfig) -> dict[str, Any]:
    """The task's scores. Labels are matched to the model's by name."""
    named = find_task(config.task) if config.task else None
    model = load(config.model, config.dtype)
    trained = model.head.task
    asked = (trained if named is None or named.name == trained.name else named).with_options(config)
    if (task := asked.through(trained)) is None:
        raise UserError(
            f"{config.model} was trained for {trained.name}, whose inputs or labels differ from those asked for."
            " Check --task and --text_pair."
        )
    files = task_files(str(config.data), task.name)
    if len(files) > 1 or Path(config.data).is_dir():
        if found := find_split(files, config.split):
            files = [found]
        else:
            names = ", ".join(file.name for file in files[:8])
            require(
                not Path(config.data).is_dir(), f"{config.data} has no {config.split} split ({names}). Set --split."
            )
    split = prepare(replace(model.head, task=task), read_examples(task, files, config), model.tokenizer)
    return Predictor(task, model.module, model.head.pooling).score(model.weights, split)


def predict(config: PredictConfig) -> Iterator[Prediction]:
    """Streams an answer for each input row, in order."""
    files = find_files(str(config.input), "--input")
    model = load(config.model, config.dtype)
    task = model.head.task.with_options(config)
    for chunk in _chunks(given for file in files for given in task.read_inputs(file, config)):
        yield from model.predict(chunk)


def embed(config: EmbedConfig) -> dict[str, Any]:
    """Streams the vectors to the output, which appears only once it is whole."""
    files, output = find_files(str(config.input), "--input"), Path(config.output).expanduser()
    require(not output.is_dir(), f"--output={output} is a folder. Give a file's name.")
    require(config.overwrite or not output.exists(), f"{output} exists. Give another --output, or --overwrite.")
    require(config.text_pair is None, "`embed` takes one text for each row. Leave out --text_pair.")
    model = load(config.model, config.dtype)
    reader, rows, width = Classify("embed").with_options(config), 0, model.config.width

    with staged(output) as draft, draft.open("wb") as file:

        def write_header() -> None:  # NumPy pads it to one size for any number of rows
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})

        write_header()
        for chunk in _chunks(texts[0] for path in files for texts in reader.read_inputs(path, config)):
            file.write(model.embed(chunk, config.pooling, config.layer).astype("<f4").tobytes())
            rows += len(chunk)
        require(rows, f"--input={config.input} holds no texts.")
        file.seek(0)
        write_header()
    return {"examples": rows, "width": width, "output": str(output)}


def _chunks(items: Iterable[Any]) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, _CHUNK)):
        yield chunk
