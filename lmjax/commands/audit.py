"""`lmjax audit`: a table's rows, ranked by how likely their labels are to be wrong."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from lmjax.commands.audit_table import Finding, RankedTable, output_format
from lmjax.commands.model_options import ModelOptions
from lmjax.common.errors import UserError, require
from lmjax.config.settings import settings
from lmjax.data.reading import ReadingContext
from lmjax.display.console import log_table
from lmjax.finetuning.duplicates import hash_texts, unpack_hashes
from lmjax.finetuning.examples import UNUSED_FILE, read_examples
from lmjax.finetuning.split_files import DataFiles
from lmjax.inference.embedding import EmbeddingCounts, warn_if_not_embedder
from lmjax.inference.loading import load
from lmjax.inference.model import Model, backend_of
from lmjax.io.outputs import output_file
from lmjax.probes.label_audit import Verdicts, assign_folds, judge_labels, learnable_labels, probe_features
from lmjax.tasks.base.options import ReadOptions, TextOptions
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.catalog import find_task
from lmjax.tasks.classify import Classify

logger = logging.getLogger(__name__)

_MAX_SHOWN = 10
_MAX_SHOWN_CHARACTERS = 50
_MAX_PLAUSIBLE_SHARE_WRONG = 1 / 3


@settings
class AuditConfig(TextOptions, ModelOptions):
    """Ranks a table's rows by how likely their label is to be wrong, and suggests another for each.

    Each row is judged by a classifier of the model's vectors that has learnt from the other rows.
    """

    model: str = ""
    """A sentence embedder that was not fine-tuned on these rows: a folder, a workdir or a hub name."""
    task: str = "classify"
    """The kind of labels. Only classify, with one label to a row, can be audited."""
    data: str = ""
    """A labelled file, which is read whole, or a folder, whose training split is read."""
    text_pair: str | None = None
    """The column that holds a second text, for labels on pairs."""
    label: str | None = None
    """The column that holds the label, else "label"."""
    labels: tuple[str, ...] = ()
    """The labels that a row may have; by default those in the data."""
    label_separator: str | None = None
    """Give "none" if a label such as "a;b" is one label."""
    skip_unlabelled: bool | None = None
    """Pass over the rows whose label is empty, and count them."""
    output: str | None = None
    """A table to write the ranked rows to, instead of printing them as JSON. Its name gives its format."""
    overwrite: bool = False
    """Replace the output if it exists."""


def audit(config: AuditConfig) -> Iterator[dict[str, Any]] | dict[str, Any]:
    """Streams the rows, the most doubtful first. With `output`, writes them and returns their counts."""
    require(config.task.lower() == "classify", f"`task={config.task}` cannot be audited. Give `task=classify`.")
    options = ReadOptions(**{name: value for name, value in vars(config).items() if name in vars(ReadOptions())})
    reading = ReadingContext()
    task, files, examples = _read_data(config.data, options, reading)
    output = None
    if config.output:
        output = output_file(config.output, config.overwrite, inputs=files)
        output_format(output)  # It refuses a name that is no table's.
    labels = np.array([task.target(example).value for example in examples])
    hashes = [hash_texts(example.texts) for example in examples]
    folds = assign_folds(labels, hashes)
    _warn_of_lone_labels(task, labels, folds)
    reading.warn()

    model = load(config.model, config.dtype)
    was_trained_on = _find_trained_rows(model, config.model, hashes)
    counts = EmbeddingCounts()
    verdicts = judge_labels(_embed(model, examples, counts), labels, folds)
    verdicts.doubts[was_trained_on] = np.nan

    findings = _list_findings(task, examples, verdicts, was_trained_on)
    summary = _summarize(findings)
    table = RankedTable(task, files, options, findings)
    if output is None:
        return table.records()
    table.write(output)
    return summary | {"cut": counts.truncated, "left_out": reading.counts(), "output": str(output)}


def _read_data(data: str, options: ReadOptions, reading: ReadingContext) -> tuple[Classify, list[Path], list[Example]]:
    """Returns the task with the data's labels, the files that were read, and their examples."""
    task = find_task("classify").with_options(options)
    data_files = DataFiles(data, task, data_format=options.data_format)
    files = data_files.split_or_all("train", "Give the file to audit.")
    for file in data_files.unused_files(files):
        reading.record_skip(UNUSED_FILE, str(file))
    examples = list(read_examples(task, files, options, reading))
    task = task.fit(examples)
    if not isinstance(task, Classify):
        raise UserError(f"`data={data}` has several labels to a row. Only rows with one label can be audited.")
    task.check_label_format(options)
    return task, files, examples


def _warn_of_lone_labels(task: Classify, labels: Int[np.ndarray, " row"], folds: Int[np.ndarray, " row"]) -> None:
    lone_labels = np.setdiff1d(labels, learnable_labels(labels, folds))
    if not len(lone_labels):
        return
    shown = ", ".join(repr(task.labels[index]) for index in lone_labels[:_MAX_SHOWN])
    logger.warning(
        f"Labels with no second text to learn from ({len(lone_labels):,}): {shown}. Are they misspelt?"
        " Their rows cannot be judged, and come last, with a suggestion and no doubt."
    )


def _find_trained_rows(model: Model, model_name: str, hashes: Sequence[bytes]) -> Bool[np.ndarray, " row"]:
    """Returns which rows the model was fine-tuned on. Their vectors have taken up their labels, wrong or not."""
    trained_hashes = unpack_hashes(model.description.trained_texts)
    was_trained_on = np.array([text_hash in trained_hashes for text_hash in hashes])
    cause = (
        f"`model={model_name}` was fine-tuned on {was_trained_on.sum():,} of the {len(hashes):,} rows,"
        " so it has learnt their labels, wrong ones too."
    )
    require(
        was_trained_on.mean() <= 0.5,
        f"{cause} Give the model that it started from, or one such as sentence-transformers/all-MiniLM-L6-v2.",
    )
    if was_trained_on.any():
        logger.warning(f"{cause} Those rows are not judged, and come last.")
    return was_trained_on


def _embed(model: Model, examples: Sequence[Example], counts: EmbeddingCounts) -> Float[np.ndarray, "row feature"]:
    """Returns the probe's features for each example."""
    embedder = backend_of(model).embedder(model.description.embedding)
    plan = embedder.plan()
    warn_if_not_embedder(model.description)
    logger.info(f"Embedding {len(examples):,} rows.")
    vectors = []
    for column in zip(*(example.texts for example in examples), strict=True):
        vectors.append(np.concatenate(list(embedder.stream(backend_of(model).weights, column, plan, counts))))
    if counts.truncated:
        logger.warning(f"{counts.truncated:,} of {counts.texts:,} texts are too long for the model, and were cut.")
    return probe_features(vectors)


def _list_findings(
    task: Classify, examples: Sequence[Example], verdicts: Verdicts, was_trained_on: Bool[np.ndarray, " row"]
) -> list[Finding]:
    findings = []
    for index, example in enumerate(examples):
        suggestion = None if was_trained_on[index] else task.labels[verdicts.suggestions[index]]
        doubt = None if np.isnan(verdicts.doubts[index]) else float(verdicts.doubts[index])
        findings.append(Finding(example, suggestion, doubt))
    return findings


def _summarize(findings: Sequence[Finding]) -> dict[str, Any]:
    """Logs the most doubtful rows, and returns the counts of all."""
    judged = [finding for finding in findings if finding.doubt is not None]
    doubtful = sorted((finding for finding in judged if finding.is_doubtful), key=Finding.rank)
    if doubtful:
        rows = [
            [" | ".join(example.texts)[:_MAX_SHOWN_CHARACTERS], example.label, suggestion, f"{doubt:.3f}"]
            for example, suggestion, doubt in doubtful
        ]
        log_table(["text", "label", "suggestion", "doubt"], rows, max_rows=_MAX_SHOWN)
    logger.info(f"Another label seems likelier for {len(doubtful):,} of {len(judged):,} rows.")
    if len(doubtful) > _MAX_PLAUSIBLE_SHARE_WRONG * len(judged):
        logger.warning(
            "That is too many to be wrong labels alone: the model's vectors tell these labels apart poorly."
            " Trust only the first rows, or try more rows or a better `model`."
        )
    return {"examples": len(findings), "doubtful": len(doubtful), "not_judged": len(findings) - len(judged)}
