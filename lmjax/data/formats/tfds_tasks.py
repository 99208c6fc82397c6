"""Writes a prepared TFDS data set into the cache as the files that its task is published in."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.corpus.tfds import PREFIX, DatasetName, PreparedDataset, find_dataset, prepared_configs
from lmjax.data.corpus.tfds_records import Record, read_records
from lmjax.data.formats.tagging.conll import sentence_lines
from lmjax.io.buckets import Blob
from lmjax.io.cache import cache_folder, load_or_build
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json, write_text

logger = logging.getLogger(__name__)

_SIZES = ".sizes.json"
_CANDIDATE_TAG = re.compile(r"<(/?)(p|table|tr|ul|ol|dl|li|dd|dt)(?![a-z0-9])", re.IGNORECASE)


class _Format(NamedTuple):
    """`fields` are those that `write` needs, and `classes` the names that some of them must have (any, if empty)."""

    source: str
    suffix: str
    fields: Sequence[str]
    classes: dict[str, Sequence[str]]
    write: Callable[[Iterable[Record], dict[str, list[str]]], Iterator[str]]


def _glue(task: str, texts: dict[str, str], label: str, classes: Sequence[str] = (), named: bool = False) -> _Format:
    """`texts` gives each field's column. The official files have the classes' names, or else their numbers."""

    def cell(text: str) -> str:
        text = re.sub(r"[\t\r\n]", " ", text)
        # QQP's reader detects quoting, and would take a text's own quotes for it.
        return '"' + text.replace('"', '""') + '"' if task == "qqp" else text

    def write(records: Iterable[Record], _: dict[str, list[str]]) -> Iterator[str]:
        # TFDS shuffles, and a submission follows the official order.
        rows = sorted(
            (x.numbers("idx")[0], [cell(x.text(name)) for name in texts], x.numbers("label")[0]) for x in records
        )
        labelled = any(number != -1 for *_, number in rows)
        yield "\t".join(["index", *texts.values(), *[label] * labelled]) + "\n"
        for index, cells, number in rows:
            answer = "-" if number == -1 else classes[number] if named else f"{number:.6g}"
            yield "\t".join([str(index), *cells, *[answer] * labelled]) + "\n"

    return _Format(f"glue/{task}", ".tsv", [*texts, "idx", "label"], {"label": classes} if classes else {}, write)


def _squad(records: Iterable[Record], _: dict[str, list[str]]) -> Iterator[str]:
    yield '{"data": ['
    for number, record in enumerate(records):
        answers = zip(record.texts("answers/text"), record.numbers("answers/answer_start"), strict=True)
        question = {
            "id": record.text("id"),
            "question": record.text("question"),
            "answers": [{"text": text, "answer_start": start} for text, start in answers],
        }
        paragraph = {"context": record.text("context"), "qas": [question]}
        yield ", " * bool(number) + json.dumps({"paragraphs": [paragraph]})
    yield "]}\n"


def _conll(records: Iterable[Record], classes: dict[str, list[str]]) -> Iterator[str]:
    """TFDS shuffles the sentences and forgets their documents, so none may be read as another's context."""
    for record in records:
        if words := record.texts("tokens"):
            columns = ([names[number] for number in record.numbers(field)] for field, names in classes.items())
            yield "-DOCSTART-\t-X-\t-X-\tO\n\n" + sentence_lines(words, *columns)


def _natural_questions(records: Iterable[Record], _: dict[str, list[str]]) -> Iterator[str]:
    """The simplified layout, which leaves the HTML source out."""
    for record in records:
        tokens, id = record.texts("document/tokens/token"), record.text("id")
        page = {
            "example_id": int(id) if re.fullmatch(r"-?\d+", id) else id,
            "question_text": record.text("question/text"),
            "document_text": " ".join(token.replace(" ", "_") for token in tokens),
            "long_answer_candidates": list(_candidates(tokens, record.numbers("document/tokens/is_html"))),
            "annotations": list(_annotations(record)),
        }
        yield json.dumps(page, ensure_ascii=False) + "\n"


def _candidates(tokens: Sequence[str], is_html: Sequence[int]) -> Iterator[dict[str, Any]]:
    """TFDS drops the long answers' candidates. The top-level ones are the outermost paragraphs, tables and lists."""
    start, depth, outer = 0, 0, ""
    for index, (token, html) in enumerate(zip(tokens, is_html, strict=True)):
        if not (html and (tag := _CANDIDATE_TAG.match(token))):
            continue
        closes, name = tag[1], tag[2].lower()
        if not depth and not closes:
            start, depth, outer = index, 1, name
        elif depth and name == outer:
            depth += -1 if closes else 1
            if not depth:
                yield {"start_token": start, "end_token": index + 1, "top_level": True}


def _annotations(record: Record) -> Iterator[dict[str, Any]]:
    def spans(pattern: str) -> Iterator[dict[str, int]]:
        starts, ends = (record.numbers(f"annotations/{pattern.format(x)}") for x in ("start_token", "end_token"))
        return ({"start_token": start, "end_token": end} for start, end in zip(starts, ends, strict=True))

    shorts = spans("short_answers/{}/ragged_flat_values")
    counts = record.numbers("annotations/short_answers/start_token/ragged_row_lengths_0")
    for long, count, yes_no in zip(spans("long_answer/{}"), counts, record.numbers(_YES_NO), strict=True):
        answer = {-1: "NONE", 0: "NO", 1: "YES"}[yes_no]
        yield {"long_answer": long, "short_answers": list(islice(shorts, count)), "yes_no_answer": answer}


_YES_NO = "annotations/yes_no_answer"
_ONE, _PAIR = {"sentence": "sentence"}, {"sentence1": "sentence1", "sentence2": "sentence2"}
_ENTAILMENT = ("entailment", "not_entailment")
_GLUE = {
    task: _glue(task, *layout)
    for task, layout in dict[str, Any](
        cola=(_ONE, "label", ("unacceptable", "acceptable")),
        sst2=(_ONE, "label", ("negative", "positive")),
        mrpc=({"sentence1": "#1 String", "sentence2": "#2 String"}, "Quality", ("not_equivalent", "equivalent")),
        stsb=(_PAIR, "score"),
        qqp=({"question1": "question1", "question2": "question2"}, "is_duplicate", ("not_duplicate", "duplicate")),
        mnli=(
            {"premise": "sentence1", "hypothesis": "sentence2"},
            "gold_label",
            ("entailment", "neutral", "contradiction"),
            True,
        ),
        qnli=({"question": "question", **_ONE}, "label", _ENTAILMENT, True),
        rte=(_PAIR, "label", _ENTAILMENT, True),
        wnli=(_PAIR, "label", _ENTAILMENT[::-1]),
    ).items()
}
_COLUMNS = ("pos", "chunks", "ner")
_CONLL = _Format("conll2003", ".conll", ["tokens", *_COLUMNS], dict.fromkeys(_COLUMNS, ()), _conll)
_FORMATS = _GLUE | {
    "ner": _CONLL,
    "tag": _CONLL,
    "squad": _Format(
        "squad", ".json", ["id", "context", "question", "answers/text", "answers/answer_start"], {}, _squad
    ),
    "nq": _Format(
        "natural_questions", ".jsonl", ["id", "question/text", "document/tokens/token", _YES_NO], {}, _natural_questions
    ),
}


def task_files(data: str, task: str, flag: str) -> Path:
    """The folder of the task's files for `tfds:NAME`, or the one file for `tfds:NAME@SPLIT`."""
    name = DatasetName.parse(data, flag)
    require(
        task in _FORMATS, f"`{flag}={data}`: the task {task} reads no TFDS data set. These do: {', '.join(_FORMATS)}."
    )
    if name.name == "glue" and not name.config and task in _GLUE:
        name = name._replace(config=task)
    return _converted(name, task, flag)


def glue_files(data: str, flag: str) -> Path:
    """A folder with a subfolder for each prepared task of `tfds:glue`, and AX for its diagnostic set."""
    name = DatasetName.parse(data, flag)
    require(
        name == DatasetName("glue", "", name.version, ""),
        f"`{flag}={data}` is not all of GLUE. Give {PREFIX}glue, or name one task in `task`.",
    )
    prepared = prepared_configs("glue")
    configs = [task for task in _GLUE if task in prepared] or ["cola"]  # Its absence gives the usual error.
    folders = {task: _converted(name._replace(config=task), task, flag).resolve() for task in configs}
    if "ax" in prepared:
        folders["AX"] = _converted(name._replace(config="ax"), "mnli", flag).resolve()

    def link(folder: Path) -> None:
        folder.mkdir()
        for task, target in folders.items():
            (folder / task).symlink_to(target)

    def open_(folder: Path) -> Path:
        for task in folders:
            _whole(folder / task)
        return folder

    return load_or_build(cache_folder() / "tfds", [*map(str, folders.values())], link, open_)


def _converted(name: DatasetName, task: str, flag: str) -> Path:
    dataset, form = find_dataset(name, flag), _FORMATS[task]
    shards = {split: dataset.shards(split) for split in ([name.split] if name.split else dataset.splits)}
    names = {split: split.replace("validation", "dev") + form.suffix for split in shards}
    unsuited = f"`{flag}={PREFIX}{name}` does not suit the task {task}, as {PREFIX}{form.source} does"

    def records(split: str) -> Iterator[Record]:
        for record in chain.from_iterable(map(read_records, shards[split])):
            if missing := [field for field in form.fields if field not in record.fields]:
                raise UserError(
                    f"{unsuited}: it has no field {missing[0]!r} (it has {', '.join(sorted(record.fields))})."
                )
            yield record

    def build(folder: Path) -> None:
        logger.info(f"Converting {dataset.folder} into {folder.parent}.")
        for split in shards:
            next(records(split), None)  # A missing field says more than its missing classes.
            try:
                write_text(folder / names[split], form.write(records(split), _classes(dataset, form, unsuited)))
            except UserError:
                raise
            except (LookupError, TypeError, ValueError) as error:
                raise UserError(f"{unsuited}: a record of @{split} has fields that do not fit ({error!r}).") from None
        write_json(folder / _SIZES, {file: (folder / file).stat().st_size for file in names.values()})

    key = [form.source, names, dataset.info, [_identity(file) for file in chain(*shards.values())]]
    folder = load_or_build(cache_folder() / "tfds", key, build, _whole)
    return folder / names[name.split] if name.split else folder


def _classes(dataset: PreparedDataset, form: _Format, unsuited: str) -> dict[str, list[str]]:
    classes = {field: dataset.labels(field) for field in form.classes}
    for field, names in classes.items():
        require(names, f"{unsuited}: {dataset.folder} has no {field}.labels.txt to name its classes.")
        require(form.classes[field] in ((), tuple(names)), f"{unsuited}: its classes are {', '.join(names[:8])}.")
    if form is _GLUE["stsb"]:
        require(not dataset.labels("label"), f"{unsuited}: its labels are classes, not scores.")
    return classes


def _identity(file: Path | Blob) -> list[Any]:
    """Hashing Natural Questions' shards would take longer than most commands do."""
    if isinstance(file, Blob):
        return [file.url, file.size, file.checksum]
    return [str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns]


def _whole(folder: Path) -> Path:
    for name, size in read_json(folder / _SIZES).items():
        require((folder / name).stat().st_size == size, f"{folder / name} has changed since it was written.")
    return folder
