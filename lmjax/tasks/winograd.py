"""Winograd schemas, reduced to entailment: does the text imply its clause with a candidate in the pronoun's place?"""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import scipy

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.data.formats import Span
from lmjax.data.formats.coreference.winograd import FORMATS, Schema, is_winograd, nli_pairs, read_schemas, substitute
from lmjax.data.formats.ids import distinct_keys
from lmjax.data.formats.json_records import BOOLEAN_SPELLINGS
from lmjax.data.reading import EMPTY_TEXT, ReadingContext
from lmjax.data.tables.reader import Row, has_column, read_table
from lmjax.metrics.classification import accuracy
from lmjax.models.task_heads import LinearHead
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.tasks.base.answer_tables import AnswerTable
from lmjax.tasks.base.inputs import is_table, require_one_each
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.pronouns import Located, linked, locate, locate_row, occurrences, read_pronoun_lines
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Loss, Task, Window
from lmjax.tasks.classify import Classify
from lmjax.tokenizers.tokenizer import Tokenizer

_TWINS_SHARE = 30  # characters: most twins differ in a word near the end
_CANDIDATE_COUNTS = range(1, 27)  # they are labelled A to Z
_TABLE = AnswerTable(text="text", answer="label", marker="score")
# Without a parser: a name inside a sentence, or a determiner and the word after it.
_PHRASE = re.compile(r"\b(?:[Tt]he|[Aa]n?|[Hh]is|[Hh]er|[Tt]heir|[Mm]y) \w+|\b[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_NO_NAME = re.compile(
    "The|An?|S?[Hh]e|It|They|We|You|His|Her|Its|Their|My|This|That|There|When|While|If|As|But|And|So|Then|In|On|At"
    "|After|Before|Because|Although|Since|Now|One|No|All|Every"
)


@dataclass(frozen=True)
class Wnli(Classify):
    """GLUE's pairs, or those that a file of schemas reduces to."""

    stored_name = "wnli"
    data_formats = FORMATS

    def read(self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True) -> Iterator[Any]:
        """A schema with several candidates gives a pair for each."""
        if not is_winograd(path, options):
            yield from super().read(path, options, reading, labelled)
            return
        for schema in _schemas_or_blanks(path, options, reading, labelled):
            if isinstance(schema, EmptyInput):
                yield schema
                continue
            for number, pair in enumerate(nli_pairs(schema)):
                label = str(int(schema.truths[number])) if schema.truths else None
                yield Example(pair, label, schema.where)

    def holdout_group(self, example: Example) -> Hashable:
        return example.texts[0][:_TWINS_SHARE]


@dataclass(frozen=True)
class Winograd(Task):
    outputs: int = 2
    entails: int = 1
    """The head's output that stands for entailment."""

    stored_name = "wsc"
    can_be_cloze = True
    predictions_suffix = ".jsonl"
    data_formats = FORMATS

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(batch_size=16)

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("accuracy",)

    @property
    def empty_answer(self) -> Answer:
        return {"label": None, "score": None, "clusters": []}

    @property
    def input_columns(self) -> Sequence[str]:
        return ("text", "pronoun", "A", "B")

    def input_cells(self, example: Schema) -> Sequence[str]:
        return [example.text, example.text[slice(*example.pronoun)], *example.candidates]

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Schema | EmptyInput]:
        """A schema that has no `idx` gets its row's number from 0."""
        if labelled or is_winograd(path, options) or _is_table_with(path, options, "span2_index"):
            schemas = _schemas_or_blanks(path, options, reading, labelled)
            return schemas if reading.uses_v1_rules else _with_twins_grouped(schemas)
        if _is_table_with(path, options, "pronoun"):
            rows = read_table(path, self.input_columns, options, reading=reading, keep_empty=True)
        else:
            rows = read_pronoun_lines(path, options)
        return (_schema(locate_row(row, _CANDIDATE_COUNTS), row.where, number) for number, row in enumerate(rows))

    def parse_input(self, given: Any) -> Schema | EmptyInput:
        return _schema(locate(given, _CANDIDATE_COUNTS), "", None)

    def holdout_group(self, example: Schema) -> Hashable:
        return example.group or example.text[:_TWINS_SHARE]

    def texts_and_labels(self, example: Schema) -> tuple[Sequence[str], Sequence[str]]:
        return [example.text], [_label(example.truths or ())]

    def with_head_of(self, trained: Task) -> Task | None:
        if isinstance(trained, Classify) and (entails := trained.find("entailment")) is not None:
            return replace(self, outputs=len(trained.labels), entails=entails)
        return trained if isinstance(trained, Winograd) else None

    def head(self) -> nn.Module:
        return LinearHead(per_segment=self.outputs)

    def featurize(
        self, examples: Sequence[Schema], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        def window(pair: tuple[str, str], truth: bool) -> Window:
            premise, hypothesis = tokenizer.encode(pair)
            features = NamedArrays({}, {"target": np.int32(truth), "weight": np.float32(1)})
            return Window(tokenizer.prepare_for_model(premise, hypothesis, max_length), features)

        return [list(map(window, nli_pairs(x), x.truths or [False] * len(x.candidates))) for x in examples]

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        logits = outputs.segment["logits"]
        others = nn.logsumexp(logits, -1, where=np.arange(self.outputs) != self.entails, keepdims=True)
        both = jnp.concatenate([others, logits[..., self.entails, None]], -1)
        return weighted_sum(cross_entropy(both, features.segment["target"], smoothing), features.segment["weight"])

    def decode(self, example: Schema, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        chances = (
            np.array([scipy.special.softmax(output.segment["logits"])[self.entails] for output in outputs], np.float64)
            + 1e-30
        )
        return _answer(example, chances / chances.sum() if len(chances) > 1 else np.append(chances, 1 - chances))

    def cloze_texts(self, example: Schema) -> list[tuple[str, Span]]:
        """The text with each candidate in the pronoun's place, and the candidate's characters there.

        A lone candidate is followed by every other phrase of the text that might be one.
        """
        rivals = _rivals(example) if len(example.candidates) == 1 else []
        return [substitute(example, phrase) for phrase in [*example.candidates, *rivals]]

    def answer_by_cloze(self, example: Schema, likelihoods: Sequence[float]) -> Answer:
        """From a language model's mean log-likelihood of the phrase in each of `cloze_texts`."""
        if len(example.candidates) == 1:
            likelihoods = [likelihoods[0], max(likelihoods[1:], default=-np.inf)]
        return _answer(example, scipy.special.softmax(likelihoods))

    def score(self, examples: Sequence[Schema], answers: Sequence[Answer]) -> dict[str, Any]:
        return {"accuracy": accuracy([_label(x.truths or ()) for x in examples], [x["label"] for x in answers])}

    def format_predictions(self, answered: Iterable[tuple[Schema, Answer]]) -> Iterator[str]:
        """As SuperGLUE takes them."""
        for example, answer in answered:
            yield json.dumps({"idx": example.id, "label": answer["label"]}) + "\n"

    def read_predictions(self, path: Path, examples: Sequence[Schema], options: ReadOptions) -> list[Answer]:
        rows = _TABLE.read(path, [example.text for example in examples]) or _official_rows(path, examples)
        labels = (row.cells[0] for row in rows)
        return [{"label": str(BOOLEAN_SPELLINGS.get(label.lower(), label.upper()))} for label in labels]


def _official_rows(path: Path, examples: Sequence[Schema]) -> list[Row]:
    """The row with each example's label. Rows are matched by `idx` if they have every example's, and else in order."""
    has_ids = has_column(path, ReadOptions(), ["label"], "idx")
    rows = list(read_table(path, ["label", "idx"] if has_ids else ["label"]))
    if has_ids:
        row_keys = distinct_keys(int(row.number(1)) for row in rows)
        by_key = dict(zip(row_keys, rows, strict=True))
        keys = distinct_keys(example.id for example in examples)
        if all(key in by_key for key in keys):
            return [by_key[key] for key in keys]
        if sorted(row.number(1) for row in rows) == list(range(len(rows))):  # They number the rows, not the examples.
            rows.sort(key=lambda row: row.number(1))
    require_one_each(path, rows, examples, "rows")
    return rows


def _is_table_with(path: Path, options: ReadOptions, column: str) -> bool:
    return is_table(path, options, ["text", column]) and has_column(path, options, ["text"], column)


def _schemas_or_blanks(
    path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool
) -> Iterator[Schema | EmptyInput]:
    for number, schema in enumerate(read_schemas(path, options, labelled, reading)):
        if schema.text:
            yield schema._replace(id=number) if schema.id is None else schema
        elif labelled:
            reading.record_skip(EMPTY_TEXT, schema.where)
        else:
            yield EmptyInput(schema.where)


def _with_twins_grouped(schemas: Iterable[Schema | EmptyInput]) -> Iterator[Schema | EmptyInput]:
    """Puts each schema in one group with its twin, so that both are held out or neither is.

    A twin differs in a word or two. It starts with the same characters, or else stands right after the schema.
    """
    groups: dict[str, str] = {}
    unpaired = ""
    for schema in schemas:
        if isinstance(schema, EmptyInput):
            yield schema
            continue
        opening = schema.text[:_TWINS_SHARE]
        if opening in groups:
            if unpaired != schema.text:
                unpaired = ""
        elif _are_twins(unpaired, schema.text):
            groups[opening] = unpaired[:_TWINS_SHARE]
            unpaired = ""
        else:
            groups[opening] = opening
            unpaired = schema.text
        yield schema._replace(group=groups[opening])


def _are_twins(first: str, second: str) -> bool:
    """Whether they share over half of their words."""
    first_words = set(first.lower().split())
    second_words = set(second.lower().split())
    return 2 * len(first_words & second_words) > len(first_words | second_words)


def _schema(located: Located | None, where: str, id: int | None) -> Schema | EmptyInput:
    if located is None:
        return EmptyInput(where)
    candidates = tuple(located.text[start:end] for start, end in located.candidates)
    return Schema(located.text, located.pronoun, candidates, None, where, id)


def _label(truths: Sequence[bool]) -> str:
    """True or False for one candidate; A, B and so on for several."""
    return str(bool(truths[0])) if len(truths) == 1 else chr(ord("A") + list(truths).index(True))


def _answer(example: Schema, chances: np.ndarray) -> Answer:
    """The chances are those of each candidate; or of a lone one, and of its being wrong."""
    best = int(chances.argmax())
    places = occurrences(example.text, example.candidates[best]) if best < len(example.candidates) else []
    label = _label([number == best for number in range(len(example.candidates))])
    return {
        "label": label,
        "score": float(chances[best]),
        **linked(example.text, example.pronoun, next(iter(places), None)),
    }


def _rivals(example: Schema) -> list[str]:
    own = set(re.findall(r"\w+", example.candidates[0].lower()))
    phrases = (match.group() for match in _PHRASE.finditer(example.text) if match.start() != example.pronoun[0])
    return [
        phrase
        for phrase in dict.fromkeys(phrases)
        if not _NO_NAME.fullmatch(phrase) and phrase.split()[-1].lower() not in own
    ]
