"""Using a model on files: `evaluate` and `predict`."""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from lmjax.data import tfds
from lmjax.data.files import find_files
from lmjax.data.reading import Reading
from lmjax.errors import UserError, require
from lmjax.models.vectors import VectorsConfig
from lmjax.models.weights import check_shapes
from lmjax.outputs import new_file, output_path
from lmjax.pretrained.loading import load
from lmjax.pretrained.model import Model
from lmjax.pretrained.schemas import SchemaCloze
from lmjax.runs.report import show_scores, write_report
from lmjax.runs.transfer import window_length
from lmjax.runs.word_scores import WORD_TASKS, evaluate_words
from lmjax.settings import settings
from lmjax.storage import staged_folder, write_text
from lmjax.tasks.catalog import find_task
from lmjax.tasks.custom import FileTask
from lmjax.tasks.head import Head
from lmjax.tasks.predictor import Predictor, Scored, Tally
from lmjax.tasks.splits import DataFiles, read_examples
from lmjax.tasks.task import Answer, ReadOptions, Task
from lmjax.tasks.text_predictor import make_predictor
from lmjax.tasks.text_to_text import can_be_text
from lmjax.tasks.winograd import Winograd
from lmjax.training.devices import DTypeName

logger = logging.getLogger(__name__)

_FORMATS = (".csv", ".tsv", ".json", ".xlsx", ".parquet", ".conll")


@settings
class ModelOptions:
    model: str = ""
    """A workdir, a checkpoint, a saved model, a Hugging Face folder or hub name, or a word2vec or GloVe file."""
    dtype: DTypeName = "float32"
    """The type of the matrix products."""


@settings
class _Answering(ReadOptions, ModelOptions):
    task: str | None = None
    """How the data is read and answered; by default as for the model's own task."""
    max_length: int | None = None
    """The most tokens that the encoder reads at once; by default as in training."""


@settings
class EvaluateConfig(_Answering):
    """Scores a fine-tuned model, or a file of predictions, on labelled examples.

    Word vectors are scored with --task=similarity or --task=analogy.
    """

    data: str = ""
    """The task's folder, or a file, which is scored whole."""
    split: str = "dev"
    """The split to score in a folder: train, dev, test, or a file's name such as dev_mismatched."""
    predictions: str | None = None
    """A file to score in place of a model, in the task's own format."""
    report: str | None = None
    """A new folder for the predictions, each class's scores, the confusion matrix and the worst errors."""
    restrict_vocab: int | None = None
    """similarity, analogy: use only this many of the commonest words; by default 300,000 and 30,000."""


@settings
class PredictConfig(_Answering):
    """Prints a fine-tuned model's answer for each input row, as JSON."""

    input: str = ""
    """A text file with one input a line (a tab between its texts), a table, or a file in the task's format."""
    output: str | None = None
    """A file to write the answers to instead: in the task's own format, or as printed if it ends in .jsonl."""
    overwrite: bool = False
    """Replace the output if it exists."""


def evaluate(config: EvaluateConfig) -> dict[str, Any]:
    """The task's scores. Labels are matched to the model's by name."""
    if (name := (config.task or "").lower()) in WORD_TASKS:
        require(not (config.predictions or config.report), f"--task={name} takes neither --predictions nor --report.")
        return evaluate_words(config.model, name, str(config.data), config.restrict_vocab, config)
    require(config.restrict_vocab is None, "--restrict_vocab is for --task=similarity and --task=analogy.")
    report = output_path(config.report, "--report") if config.report else None
    is_free = not report or not report.exists() or (report.is_dir() and not any(report.iterdir()))
    require(is_free, f"--report={report} exists. Give a new folder.")
    named = find_task(config.task or "") if config.task or config.predictions else None
    if named and config.predictions:
        require(not config.model, "--predictions scores a file in place of --model. --report writes a model's own.")
        require(not report, "--report is for a model's predictions. Leave it out, or give --model.")
        (path, *others), task = find_files(config.predictions, "--predictions"), named.with_options(config)
        require(not others, f"--predictions={config.predictions} names several files. Give one.")
        examples = list(map(task.gold, _labelled(task, config)))
        answers = (task := task.as_scorer(examples)).read_answers(path, examples, config)
        scored = Scored.of(task, examples, answers)
    else:
        model, tally = load(config.model, config.dtype), Tally()
        is_bare = isinstance(model.config, VectorsConfig) and not model.description.head
        require(not is_bare, "Word vectors are scored with --task=similarity or --task=analogy, or after `finetune`.")
        answerer = _answerer(model, named, config)
        scored = answerer.score(model.weights, _labelled(answerer.task, config), tally)
        tally.warn_if_cut(answerer.max_length, answerer.task)
    show_scores(scored.scores)
    if report:
        with staged_folder(report) as folder:
            write_report(folder, scored)
    return scored.scores


def predict(config: PredictConfig) -> Iterator[Answer] | dict[str, Any]:
    """Streams an answer for each input row, in order; or writes them, and says how many."""
    named, from_tfds = find_task(config.task) if config.task else None, str(config.input).startswith(tfds.PREFIX)
    files = [] if from_tfds else find_files(str(config.input), "--input")
    output = new_file(config.output, config.overwrite, inputs=files) if config.output else None
    model, tally = load(config.model, config.dtype), Tally()
    answerer = _answerer(model, named, config)
    task = answerer.task
    files = files or DataFiles(config.input, task, "--input").split_or_all("test", "Name one after an @.")
    if output and output.suffix.lower() in _FORMATS:
        require(output.suffix.lower() == task.suffix, f"--output is written as {task.suffix} or .jsonl. Name it so.")
    examples = (example for file in files for example in task.read(file, config, Reading(), labelled=False))
    answered = answerer.predict(model.weights, examples, tally)
    if output is None:
        return (answer for _, answer in answered)
    as_printed = output.suffix == ".jsonl" != task.suffix
    write_text(output, (json.dumps(answer) + "\n" for _, answer in answered) if as_printed else task.write(answered))
    return {"examples": tally.examples, "output": str(output)}


def _answerer(model: Model, named: Task | None, config: _Answering) -> Predictor | SchemaCloze:
    """The model's head, reading the files of the named task. --labels renames the head's outputs."""
    if model.description.head is None and isinstance(named, Winograd):
        return SchemaCloze(model, named)
    if model.description.head is None and named and "decoder" in model.weights:
        spoken, limit = named.with_options(config), model.config.max_length
        if can_be_text(spoken):
            head = Head(spoken, None, window_length(spoken, config.max_length or limit, limit), prompt=spoken.name)
            return make_predictor(head, model.module, model.tokenizer)
    head = model.description.task_head
    trained = head.task
    if isinstance(trained, FileTask) and isinstance(named, FileTask):
        trained = replace(trained, code=named.code)
    if config.labels:
        own = getattr(trained, "labels", ())
        require(len(own) == len(config.labels), f"--labels names {len(config.labels)}, and the model has {len(own)}.")
        trained = trained.with_options(ReadOptions(labels=config.labels))
    options = replace(config, labels=())
    asked = trained if named is None or named.name == trained.name else named
    if (task := asked.with_options(options).through(trained)) is None:
        labels = f" ({', '.join(own[:8])})" if (own := getattr(trained, "labels", ())) else ""
        raise UserError(
            f"{config.model} was trained for {trained.name}{labels}, whose inputs or labels differ from those asked"
            " for. Check --task and --text_pair, or name the model's labels with --labels."
        )
    require(
        not head.prompt or can_be_text(task),
        f"{config.model} writes its answers, which cannot serve the task {task.name}. Fine-tune with --as_text=false.",
    )
    length = window_length(task, config.max_length or head.max_length, model.config.max_length)
    head = replace(head, task=task.with_options(options), max_length=length)
    predictor = make_predictor(head, model.module, model.tokenizer)
    if isinstance(task, FileTask):  # its file may have changed since the model was trained
        check_shapes(model.weights, predictor.blueprint.shapes, f"{config.model}, under the head that --task gives")
    return predictor


def _labelled(task: Task, config: EvaluateConfig) -> Iterable[Any]:
    data = DataFiles(config.data, task)
    files = data.split_or_all(config.split, "Set --split.")
    if config.split != "dev" and not data.split(config.split):
        logger.warning(f"--data={config.data} has no {config.split} split, so all of it is scored.")
    return read_examples(task, files, config, Reading())
