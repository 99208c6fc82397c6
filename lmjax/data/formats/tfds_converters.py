"""Converts records of TensorFlow Datasets (TFDS) to the text of the files in which each data set is published."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from lmjax.data.corpus.tfds_records import Record
from lmjax.data.formats.tagging.conll import sentence_lines

ClassNames = dict[str, list[str]]
"""The names of the classes in each field that holds class numbers."""


class Converter(ABC):
    """Turns the records of one TFDS data set into a task's file."""

    source: str
    """The name of the TFDS data set that it is meant for."""
    suffix: str
    """The suffix of the files that it writes."""
    fields: Sequence[str]
    """The fields that each record must have."""
    class_fields: Sequence[str] = ()
    """The fields that hold class numbers, for which the data set must have names."""
    required_classes: tuple[str, ...] = ()
    """The names that those classes must have. If it is empty, any names will do."""
    has_scores: bool = False
    """Whether the field "label" holds scores. A data set that has class names for it is then refused."""

    @abstractmethod
    def convert(self, records: Iterable[Record], class_names: ClassNames) -> Iterator[str]:
        """Streams the text of the file for one split."""


class GlueConverter(Converter):
    """Writes one of GLUE's tab-separated files."""

    suffix = ".tsv"

    def __init__(
        self,
        task: str,
        column_by_field: dict[str, str],
        label_column: str,
        classes: tuple[str, ...] = (),
        writes_class_names: bool = False,
        quotes_cells: bool = False,
    ) -> None:
        """A task without `classes` has scores. `writes_class_names` writes a label's name in place of its number."""
        self.source = f"glue/{task}"
        self.fields = [*column_by_field, "idx", "label"]
        self.required_classes = classes
        self.has_scores = not classes
        if classes:
            self.class_fields = ["label"]
        self._column_by_field = column_by_field
        self._label_column = label_column
        self._writes_class_names = writes_class_names
        self._quotes_cells = quotes_cells

    def convert(self, records: Iterable[Record], class_names: ClassNames) -> Iterator[str]:
        # TFDS shuffles, and a submission follows the official order.
        rows = sorted(map(self._read_row, records))
        # TFDS gives the rows of a test set the label -1.
        is_labelled = any(label != -1 for _, _, label in rows)
        header = ["index", *self._column_by_field.values()]
        if is_labelled:
            header.append(self._label_column)
        yield "\t".join(header) + "\n"
        for index, texts, label in rows:
            cells = [str(index), *texts]
            if is_labelled:
                cells.append(self._label_cell(label))
            yield "\t".join(cells) + "\n"

    def _read_row(self, record: Record) -> tuple[int, list[str], Any]:
        texts = [self._text_cell(record.text(field)) for field in self._column_by_field]
        return record.numbers("idx")[0], texts, record.numbers("label")[0]

    def _text_cell(self, text: str) -> str:
        text = re.sub(r"[\t\r\n]", " ", text)
        if self._quotes_cells:
            return '"' + text.replace('"', '""') + '"'
        return text

    def _label_cell(self, label: Any) -> str:
        if label == -1:
            return "-"
        if self._writes_class_names:
            return self.required_classes[label]
        return f"{label:.6g}"


class SquadConverter(Converter):
    """Writes SQuAD's JSON, with an article for each question."""

    source = "squad"
    suffix = ".json"
    fields = ("id", "context", "question", "answers/text", "answers/answer_start")

    def convert(self, records: Iterable[Record], class_names: ClassNames) -> Iterator[str]:
        yield '{"data": ['
        separator = ""
        for record in records:
            answers = zip(record.texts("answers/text"), record.numbers("answers/answer_start"), strict=True)
            question = {
                "id": record.text("id"),
                "question": record.text("question"),
                "answers": [{"text": text, "answer_start": start} for text, start in answers],
            }
            paragraph = {"context": record.text("context"), "qas": [question]}
            yield separator + json.dumps({"paragraphs": [paragraph]})
            separator = ", "
        yield "]}\n"


class ConllConverter(Converter):
    """Writes CoNLL-2003's columns."""

    source = "conll2003"
    suffix = ".conll"
    class_fields = ("pos", "chunks", "ner")
    fields = ("tokens", *class_fields)

    def convert(self, records: Iterable[Record], class_names: ClassNames) -> Iterator[str]:
        for record in records:
            words = record.texts("tokens")
            if not words:
                continue
            tag_columns = []
            for field, names in class_names.items():
                tag_columns.append([names[number] for number in record.numbers(field)])
            # TFDS shuffles the sentences and forgets their documents, so none may be read as another's context.
            yield "-DOCSTART-\t-X-\t-X-\tO\n\n" + sentence_lines(words, *tag_columns)


class NaturalQuestionsConverter(Converter):
    """Writes Natural Questions' simplified layout, which leaves the HTML source out."""

    source = "natural_questions"
    suffix = ".jsonl"
    fields = ("id", "question/text", "document/tokens/token", "annotations/yes_no_answer")

    def convert(self, records: Iterable[Record], class_names: ClassNames) -> Iterator[str]:
        for record in records:
            tokens = record.texts("document/tokens/token")
            is_html = record.numbers("document/tokens/is_html")
            example_id = record.text("id")
            page = {
                "example_id": int(example_id) if re.fullmatch(r"-?\d+", example_id) else example_id,
                "question_text": record.text("question/text"),
                "document_text": " ".join(token.replace(" ", "_") for token in tokens),
                "long_answer_candidates": list(_long_answer_candidates(tokens, is_html)),
                "annotations": list(_annotations(record)),
            }
            yield json.dumps(page, ensure_ascii=False) + "\n"


_CANDIDATE_TAG = re.compile(r"<(?P<slash>/?)(?P<name>p|table|tr|ul|ol|dl|li|dd|dt)(?![a-z0-9])", re.IGNORECASE)
_YES_NO_BY_NUMBER = {-1: "NONE", 0: "NO", 1: "YES"}


def _long_answer_candidates(tokens: Sequence[str], is_html: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Yields the top-level candidates, which TFDS drops. They are the outermost paragraphs, tables and lists."""
    start = 0
    depth = 0
    outer_name = ""
    for index, (token, token_is_html) in enumerate(zip(tokens, is_html, strict=True)):
        tag = token_is_html and _CANDIDATE_TAG.match(token)
        if not tag:
            continue
        name = tag["name"].lower()
        if depth == 0 and not tag["slash"]:
            start = index
            outer_name = name
            depth = 1
        elif depth > 0 and name == outer_name:
            depth += -1 if tag["slash"] else 1
            if depth == 0:
                yield {"start_token": start, "end_token": index + 1, "top_level": True}


def _annotations(record: Record) -> Iterator[dict[str, Any]]:
    long_answers = _token_spans(record, "annotations/long_answer/{}")
    all_short_answers = _token_spans(record, "annotations/short_answers/{}/ragged_flat_values")
    short_answer_counts = record.numbers("annotations/short_answers/start_token/ragged_row_lengths_0")
    yes_no_numbers = record.numbers("annotations/yes_no_answer")
    for long_answer, count, yes_no in zip(long_answers, short_answer_counts, yes_no_numbers, strict=True):
        yield {
            "long_answer": long_answer,
            "short_answers": list(islice(all_short_answers, count)),
            "yes_no_answer": _YES_NO_BY_NUMBER[yes_no],
        }


def _token_spans(record: Record, field_template: str) -> Iterator[dict[str, int]]:
    """Yields the spans in two fields, whose names have "start_token" and "end_token" in the template's gap."""
    starts = record.numbers(field_template.format("start_token"))
    ends = record.numbers(field_template.format("end_token"))
    for start, end in zip(starts, ends, strict=True):
        yield {"start_token": start, "end_token": end}


_SENTENCE = {"sentence": "sentence"}
_SENTENCE_PAIR = {"sentence1": "sentence1", "sentence2": "sentence2"}
_ENTAILMENT = ("entailment", "not_entailment")

GLUE_CONVERTERS: dict[str, Converter] = {
    "cola": GlueConverter("cola", _SENTENCE, "label", ("unacceptable", "acceptable")),
    "sst2": GlueConverter("sst2", _SENTENCE, "label", ("negative", "positive")),
    "mrpc": GlueConverter(
        "mrpc", {"sentence1": "#1 String", "sentence2": "#2 String"}, "Quality", ("not_equivalent", "equivalent")
    ),
    "stsb": GlueConverter("stsb", _SENTENCE_PAIR, "score"),
    "qqp": GlueConverter(
        "qqp",
        {"question1": "question1", "question2": "question2"},
        "is_duplicate",
        ("not_duplicate", "duplicate"),
        quotes_cells=True,  # QQP's reader detects quoting, and would take a text's own quotes for it.
    ),
    "mnli": GlueConverter(
        "mnli",
        {"premise": "sentence1", "hypothesis": "sentence2"},
        "gold_label",
        ("entailment", "neutral", "contradiction"),
        writes_class_names=True,
    ),
    "qnli": GlueConverter("qnli", {"question": "question", **_SENTENCE}, "label", _ENTAILMENT, writes_class_names=True),
    "rte": GlueConverter("rte", _SENTENCE_PAIR, "label", _ENTAILMENT, writes_class_names=True),
    "wnli": GlueConverter("wnli", _SENTENCE_PAIR, "label", ("not_entailment", "entailment")),
}
CONVERTERS: dict[str, Converter] = {
    **GLUE_CONVERTERS,
    "ner": ConllConverter(),
    "tag": ConllConverter(),
    "squad": SquadConverter(),
    "nq": NaturalQuestionsConverter(),
}
"""The converter for each task that can read a TFDS data set."""
