"""`lmjax evaluate`: the scores of a fine-tuned model, a search, an embedder, word vectors or a file of predictions."""

from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lmjax.commands.evaluate_config import EvaluateConfig, refuse_settings_of_other_tasks
from lmjax.commands.evaluate_files import find_split_files, new_report_folder
from lmjax.commands.evaluate_retrieval import evaluate_retrieval
from lmjax.commands.evaluate_sts import evaluate_sts
from lmjax.commands.evaluate_translation import evaluate_translation
from lmjax.commands.progress import progress_over
from lmjax.commands.zero_shot import load_zero_shot_model, read_candidates, refuse_zero_shot_settings, zero_shot_task
from lmjax.common.errors import UserError, require
from lmjax.data.files import find_files
from lmjax.data.formats.retrieval.beir import is_beir_folder
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.duplicates import count_duplicates, record_hashes, unpack_hashes, warn_of_duplicates
from lmjax.finetuning.examples import read_examples
from lmjax.finetuning.report import log_label_scores, write_report
from lmjax.finetuning.splits import report_omissions
from lmjax.inference.answer_options import with_answer_options
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.loading import load
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model, backend_of
from lmjax.inference.model_predictor import predictor_for_model
from lmjax.io.storage import atomic_folder_update
from lmjax.probes.word_scores import WORD_TASKS, evaluate_words
from lmjax.search.searcher import BM25
from lmjax.tasks.base.task import Task
from lmjax.tasks.catalog import find_task
from lmjax.tasks.classify import Classify

_EMBEDDER_TASKS = (
    "Give `task=retrieval` to score a search on judged queries, or `task=sts` for pairs of texts with scores."
)


def evaluate(config: EvaluateConfig) -> dict[str, Any]:
    """Returns the task's scores. The data's labels are matched to the model's by name."""
    task_name = (config.task or "").lower()
    if task_name == "translation" or (config.target and not task_name):
        task_name = "translate"
    refuse_settings_of_other_tasks(config, task_name)
    if task_name in WORD_TASKS:
        require(
            not (config.predictions or config.report), f"`task={task_name}` takes neither `predictions` nor `report`."
        )
        return evaluate_words(config.model, task_name, config.data, config.restrict_vocab, config)
    report_folder = new_report_folder(config.report)
    if task_name == "retrieval":
        return evaluate_retrieval(config, report_folder)
    if task_name == "sts":
        return evaluate_sts(config, report_folder)
    if task_name == "translate":
        return evaluate_translation(config, report_folder)
    _refuse_search_without_its_task(config, task_name)

    reading = ReadingContext()
    counts: dict[str, Any] = {}
    if config.predictions:
        evaluation = _evaluate_predictions(config, reading)
    else:
        evaluation, counts = _evaluate_model(config, reading)

    log_label_scores(evaluation.scores)
    result = evaluation.scores | counts | report_omissions(reading)
    warn_of_duplicates(result, evaluation.task.main_scores)
    if report_folder:
        with atomic_folder_update(report_folder) as folder:
            write_report(folder, evaluation)
    return result


def _refuse_search_without_its_task(config: EvaluateConfig, task_name: str) -> None:
    """Says which task to give, where the settings are those of a search or of its training."""
    require(task_name not in ("embedding", "rerank"), f"`task={task_name}` is for `lmjax finetune`. {_EMBEDDER_TASKS}")
    if not task_name:
        require(config.model.lower() != BM25, "`model=bm25` is a search. Score it with `task=retrieval`.")
        require(not is_beir_folder(config.data), f"`data={config.data}` is a BEIR folder. Give `task=retrieval`.")


def _evaluate_predictions(config: EvaluateConfig, reading: ReadingContext) -> Evaluation:
    """Scores the file that `predictions` names, without a model."""
    task = find_task(config.task or "").with_options(config)
    require(not config.model, "`predictions` scores a file in place of `model`. `report` writes a model's own.")
    require(not config.report, "`report` is for a model's predictions. Leave it out, or give `model`.")
    predictions_file, *other_files = find_files(config.predictions or "", "predictions")
    require(not other_files, f"`predictions={config.predictions}` names several files. Give one.")
    files = find_split_files(task, config, reading)
    examples = [task.strip_for_scoring(example) for example in read_examples(task, files, config, reading)]
    task = task.fit_for_scoring(examples)
    answers = task.read_predictions(predictions_file, examples, config)
    return Evaluation.from_answers(task, examples, answers)


def _evaluate_model(config: EvaluateConfig, reading: ReadingContext) -> tuple[Evaluation, dict[str, Any]]:
    """Scores the model, and counts the examples that were cut and those that the model was trained on."""
    requested_task = None
    if config.task:
        requested_task = find_task(config.task)
    if config.zero_shot or config.candidates:
        model = _load_zero_shot_model(config)
        config = replace(config, labels=())  # They have been applied to the entailment model's own outputs.
    else:
        refuse_zero_shot_settings(config)
        model = load(config.model, config.dtype)
    head = model.description.head
    require(
        head or requested_task or not model.description.embedding,
        f"`model={config.model}` is an embedder, so `task` must say what to score. {_EMBEDDER_TASKS}",
    )
    require(
        head or not model.description.embedding,
        f"`model={config.model}` is an embedder, and has no task head."
        " Give `zero_shot` to classify by the labels' names, or train a classifier with `lmjax finetune`.",
    )
    require(
        head or model.config.is_contextual,
        "Word vectors are scored with `task=similarity` or `task=analogy`, or after `finetune`.",
    )
    task = requested_task or model.description.task_head.task
    files = find_split_files(task, config, reading)
    trained_task = head.task if head else task
    model_options, file_options = _assign_labels(config, trained_task, files)
    predictor = predictor_for_model(model, config.model, model_options, requested_task, config.max_length)
    predictor = with_answer_options(predictor, config)

    examples = read_examples(predictor.task, files, file_options, reading)
    trained_hashes = unpack_hashes(model.description.trained_texts)
    hashes: list[bytes] = []
    if trained_hashes:
        examples = record_hashes(predictor.task, examples, hashes)
    truncation = TruncationCounter()
    with progress_over(files, partial(read_examples, predictor.task, files, file_options)):
        evaluation = predictor.score(backend_of(model).weights, examples, truncation)
    truncation.warn_if_cut(predictor.max_length, predictor.task)

    counts: dict[str, Any] = {"cut": truncation.truncated}
    if trained_hashes:
        counts |= count_duplicates(evaluation, hashes, trained_hashes)
    return evaluation, counts


def _load_zero_shot_model(config: EvaluateConfig) -> Model:
    """Returns a classifier of the `candidates`, or by default of the labels that the data has."""
    task = zero_shot_task(config)
    reading = ReadingContext()  # What is left out is reported when the files are read again, to be scored.
    examples = list(read_examples(task, find_split_files(task, config, reading), config, reading))
    if config.candidates:
        candidates = read_candidates(config.candidates)
        candidates_task = replace(task, labels=tuple(candidates), meanings=())
        for example in examples:
            task.require_label(example.label, example.where)
            require(
                candidates_task.find_label(example.label) is not None,
                f"{example.where}: the label {example.label!r} is none of the `candidates`. Add it to them.",
            )
        return load_zero_shot_model(config, task, candidates, examples)

    fitted_task = task.fit(examples)
    if not isinstance(fitted_task, Classify):
        raise UserError(f"`data={config.data}` has several labels to a row, and `zero_shot` gives only one.")
    fitted_task.check_label_format(config)
    meaning_by_label = dict(zip_longest(fitted_task.labels, fitted_task.meanings))
    return load_zero_shot_model(config, task, meaning_by_label, examples)


def _assign_labels(
    config: EvaluateConfig, trained_task: Task, files: list[Path]
) -> tuple[EvaluateConfig, EvaluateConfig]:
    """Returns the options for the model and the options for the files. Each has `labels` only if that applies to it.

    `labels` renames the model's outputs, but for a tagger it may name the file's integer tags instead. A tagger whose
    outputs are numbered, as LABEL_0 is, takes the names for both.
    """
    without_labels = replace(config, labels=())
    if not trained_task.is_tagger:
        return config, without_labels
    if config.labels and trained_task.names_file_tags(files[0], config):
        return without_labels, config
    return config, config
