"""Using a model on files: `evaluate` and `predict`."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.config.settings import settings
from lmjax.data.corpus import tfds
from lmjax.data.files import find_files
from lmjax.data.reading import Reading
from lmjax.finetuning.duplicates import recording_keys, split_keys, warn_of_duplicates
from lmjax.finetuning.examples import UNUSED_FILE, read_examples
from lmjax.finetuning.report import show_scores, write_report
from lmjax.finetuning.split_files import DataFiles
from lmjax.finetuning.splits import omissions
from lmjax.finetuning.transfer import window_length
from lmjax.inference.blanks import answer_all
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.inference.prediction_files import PredictionFile
from lmjax.inference.predictor import Predictor, Scored, Tally
from lmjax.inference.text_predictor import make_predictor
from lmjax.inference.winograd_cloze import WinogradClozePredictor
from lmjax.io.outputs import output_file, output_path
from lmjax.io.storage import atomic_folder_update
from lmjax.models.static_encoder import VectorsConfig
from lmjax.models.weights import check_shapes
from lmjax.probes.word_scores import WORD_TASKS, evaluate_words
from lmjax.tasks.catalog import find_task
from lmjax.tasks.custom import FileTask
from lmjax.tasks.head import Head
from lmjax.tasks.tag import Tag
from lmjax.tasks.task import Answer, Blank, ReadOptions, Task
from lmjax.tasks.text_to_text import can_be_text
from lmjax.tasks.winograd import Winograd
from lmjax.training.devices import DTypeName

logger = logging.getLogger(__name__)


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

    Word vectors are scored with `task=similarity` or `task=analogy`.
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
    """A file to write instead: a table, with the answers beside the input's columns, or the task's own format."""
    overwrite: bool = False
    """Replace the output if it exists."""


def evaluate(config: EvaluateConfig) -> dict[str, Any]:
    """The task's scores. Labels are matched to the model's by name."""
    if (name := (config.task or "").lower()) in WORD_TASKS:
        require(not (config.predictions or config.report), f"`task={name}` takes neither `predictions` nor `report`.")
        return evaluate_words(config.model, name, str(config.data), config.restrict_vocab, config)
    require(config.restrict_vocab is None, "`restrict_vocab` is for `task=similarity` and `task=analogy`.")
    report = output_path(config.report, "report") if config.report else None
    is_free = not report or not report.exists() or (report.is_dir() and not any(report.iterdir()))
    require(is_free, f"`report={report}` exists. Give a new folder.")
    reading = Reading()
    if config.predictions:
        scored = _score_file(config, reading)
        counts: dict[str, Any] = {}
    else:
        scored, counts = _score_model(config, reading)
    show_scores(scored.scores)
    result = scored.scores | counts | omissions(reading)
    warn_of_duplicates(result, scored.task.main_scores)
    if report:
        with atomic_folder_update(report) as folder:
            write_report(folder, scored)
    return result


def _score_file(config: EvaluateConfig, reading: Reading) -> Scored:
    task = find_task(config.task or "").with_options(config)
    require(not config.model, "`predictions` scores a file in place of `model`. `report` writes a model's own.")
    require(not config.report, "`report` is for a model's predictions. Leave it out, or give `model`.")
    path, *others = find_files(config.predictions or "", "`predictions`")
    require(not others, f"`predictions={config.predictions}` names several files. Give one.")
    files = _split_files(task, config, reading)
    examples = [task.gold(example) for example in read_examples(task, files, config, reading)]
    task = task.as_scorer(examples)
    return Scored.of(task, examples, task.read_answers(path, examples, config))


def _score_model(config: EvaluateConfig, reading: Reading) -> tuple[Scored, dict[str, Any]]:
    """Gives the scores, and the counts of the examples that were cut and of those that the model was trained on."""
    named = find_task(config.task) if config.task else None
    model = load(config.model, config.dtype)
    is_bare = isinstance(model.config, VectorsConfig) and not model.description.head
    require(not is_bare, "Word vectors are scored with `task=similarity` or `task=analogy`, or after `finetune`.")
    task = named or model.description.task_head.task
    files = _split_files(task, config, reading)
    trained = model.description.head.task if model.description.head else task
    model_options, file_options = _assign_labels(config, trained, files)
    answerer = _answerer(model, named, model_options)
    keys: list[bytes] = []
    tally = Tally()
    examples = read_examples(answerer.task, files, file_options, reading)
    scored = answerer.score(model.weights, recording_keys(answerer.task, examples, keys), tally)
    tally.warn_if_cut(answerer.max_length, answerer.task)
    counts = {"cut": tally.cut}
    if trained_texts := split_keys(model.description.trained_texts):
        counts |= scored.duplicates([key in trained_texts for key in keys])
    return scored, counts


def _assign_labels(config: EvaluateConfig, trained: Task, files: list[Path]) -> tuple[EvaluateConfig, EvaluateConfig]:
    """Gives the options for the model and those for its files. Each keeps `labels` only if that applies to it.

    The flag renames the model's outputs, but for a tagger it may name the file's integer tags instead. A tagger whose
    outputs are numbered, as LABEL_0 is, takes the names for both.
    """
    without_labels = replace(config, labels=())
    if not isinstance(trained, Tag):
        return config, without_labels
    if config.labels and trained.names_file_tags(files[0], config):
        return without_labels, config
    return config, config


def predict(config: PredictConfig) -> Iterator[Answer] | dict[str, Any]:
    """Streams an answer for each input row, in order; or writes them, and says how many."""
    named = find_task(config.task) if config.task else None
    is_tfds = str(config.input).startswith(tfds.PREFIX)
    files = [] if is_tfds else find_files(str(config.input), "`input`")
    output = output_file(config.output, config.overwrite, inputs=files) if config.output else None
    model = load(config.model, config.dtype)
    answerer = _answerer(model, named, config)
    task = answerer.task
    files = files or DataFiles(config.input, task, "`input`").split_or_all("test", "Name one after an @.")
    reading = Reading()
    tally = Tally()
    blanks = 0

    def answered() -> Iterator[tuple[Any, Answer]]:
        nonlocal blanks
        inputs = (item for file in files for item in task.read(file, config, reading, labelled=False))
        for item, answer in answer_all(task, inputs, partial(answerer.predict, model.weights, tally=tally)):
            blanks += isinstance(item, Blank)
            yield item, answer
        reading.warn()

    if output is None:
        return (answer for _, answer in answered())
    PredictionFile(output, task, files, config).write(answered())
    counts = {"examples": tally.examples + blanks, "empty": blanks, "cut": tally.cut, "left_out": reading.counts()}
    return counts | {"output": str(output)}


def _answerer(model: Model, named: Task | None, config: _Answering) -> Predictor | WinogradClozePredictor:
    """The model's head, reading the files of the named task. `labels` renames the head's outputs."""
    if model.description.head is None and isinstance(named, Winograd):
        return WinogradClozePredictor(model, named)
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
        require(len(own) == len(config.labels), f"`labels` names {len(config.labels)}, and the model has {len(own)}.")
        trained = trained.with_options(ReadOptions(labels=config.labels))
        renamed = ", ".join(f"{old!r} as {new!r}" for old, new in zip(own, config.labels, strict=True))
        logger.info(f"`labels` renames the model's outputs, and changes nothing of what they mean: {renamed}.")
    options = replace(config, labels=())
    asked = trained if named is None or named.name == trained.name else named
    if (task := asked.with_options(options).through(trained)) is None:
        labels = f" ({', '.join(own[:8])})" if (own := getattr(trained, "labels", ())) else ""
        raise UserError(
            f"{config.model} was trained for {trained.name}{labels}, whose inputs or labels differ from those asked"
            " for. Check `task` and `text_pair`, or name the model's labels with `labels`."
        )
    require(
        not head.prompt or can_be_text(task),
        f"{config.model} writes its answers, which cannot serve the task {task.name}. Fine-tune with `as_text=false`.",
    )
    length = window_length(task, config.max_length or head.max_length, model.config.max_length)
    head = replace(head, task=task.with_options(options), max_length=length)
    predictor = make_predictor(head, model.module, model.tokenizer)
    if isinstance(task, FileTask):  # its file may have changed since the model was trained
        check_shapes(
            model.weights, predictor.parameter_spec.shapes, f"{config.model}, under the head that `task` gives"
        )
    return predictor


def _split_files(task: Task, config: EvaluateConfig, reading: Reading) -> list[Path]:
    """Finds the files of the split that `split` names, and tells `reading` of those that belong to no split."""
    data = DataFiles(config.data, task, data_format=config.data_format)
    if config.split == "dev":
        files = data.split_or_all("dev", "Set `split`.")
    else:
        files = data.split(config.split)
        is_one_file = not data.folder and len(data.files) == 1
        require(
            files or is_one_file, f"`data={config.data}` has no {config.split} split. Set `split`, or give the file."
        )
        files = files or data.files
    for file in data.strays(files):
        reading.leave_out(UNUSED_FILE, str(file))
    return files
