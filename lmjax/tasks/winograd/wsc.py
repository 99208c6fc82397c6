"""The Winograd Schema Challenge: which of some phrases a pronoun refers to, or whether it refers to a single one."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import scipy

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.data.formats import Span
from lmjax.data.formats.coreference.winograd import FORMATS, Schema, is_winograd
from lmjax.data.formats.coreference.winograd_rewriting import nli_pairs, substitute_pronoun
from lmjax.data.formats.ids import distinct_keys
from lmjax.data.formats.json_records import BOOLEAN_SPELLINGS
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.reader import Row, has_column, read_table
from lmjax.metrics.classification import accuracy
from lmjax.tasks.base.inputs import is_table
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.prediction_reading import read_answer_rows, require_same_count
from lmjax.tasks.base.pronouns import (
    PronounInput,
    find_phrase,
    parse_pronoun_input,
    parse_pronoun_row,
    pronoun_clusters,
    read_pronoun_lines,
)
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Head, Loss, Task, Window
from lmjax.tasks.classify import Classify
from lmjax.tasks.winograd.schemas import group_twins, read_numbered_schemas, twin_key
from lmjax.tokenizers.tokenizer import Tokenizer

_CANDIDATE_COUNTS = range(1, len(ascii_uppercase) + 1)  # The candidates are labelled A to Z.
# Without a parser, a noun phrase is taken to be a determiner and the word after it, or a run of capitalised words.
_NOUN_PHRASE = re.compile(r"\b(?:[Tt]he|[Aa]n?|[Hh]is|[Hh]er|[Tt]heir|[Mm]y) \w+|\b[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_FUNCTION_WORD = re.compile(
    "The|An?|S?[Hh]e|It|They|We|You|His|Her|Its|Their|My|This|That|There|When|While|If|As|But|And|So|Then|In|On|At"
    "|After|Before|Because|Although|Since|Now|One|No|All|Every"
)


@dataclass(frozen=True)
class Winograd(Task):
    """Asks for each candidate whether the text entails its clause with that candidate in the pronoun's place.

    So a model that was trained for entailment, as on MNLI, can answer too.
    """

    outputs: int = 2
    """The number of the head's outputs."""
    entails: int = 1
    """The index of the output that stands for entailment."""

    stored_name = "wsc"
    data_formats = FORMATS

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Schema | EmptyInput]:
        if labelled or is_winograd(path, options) or _is_table_with(path, options, "span2_index"):
            schemas = read_numbered_schemas(path, options, reading, labelled)
            if not reading.uses_v1_rules:
                schemas = group_twins(schemas)  # Schemas that differ in a word or two are held out together.
            yield from schemas
            return
        if _is_table_with(path, options, "pronoun"):
            rows = read_table(path, self.input_columns, options, reading=reading, keep_empty=True)
        else:
            rows = read_pronoun_lines(path, options)
        for number, row in enumerate(rows):
            yield _unlabelled_schema(parse_pronoun_row(row, _CANDIDATE_COUNTS), row.where, number)

    def parse_input(self, value: Any) -> Schema | EmptyInput:
        return _unlabelled_schema(parse_pronoun_input(value, _CANDIDATE_COUNTS), where="", schema_id=None)

    def texts_and_labels(self, example: Schema) -> tuple[Sequence[str], Sequence[str]]:
        return [example.text], [_label(example.truths or ())]

    def featurize(
        self, examples: Sequence[Schema], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        """Returns a window for each candidate, with the text as the premise and the clause as the hypothesis."""
        all_windows = []
        for example in examples:
            truths = example.truths or [False] * len(example.candidates)
            windows = []
            for pair, is_referent in zip(nli_pairs(example), truths, strict=True):
                premise, hypothesis = tokenizer.encode(pair)
                features = NamedArrays(segment={"target": np.int32(is_referent), "weight": np.float32(1)})
                windows.append(Window(tokenizer.prepare_for_model(premise, hypothesis, max_length), features))
            all_windows.append(windows)
        return all_windows

    @property
    def output_sizes(self) -> NamedArrays:
        return NamedArrays(segment={"logits": self.outputs})

    def head(self) -> Head:
        from lmjax.models.task_heads import LinearHead

        return LinearHead(per_segment=self.outputs)

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        """Returns the cross-entropy of entailment against all other outputs together."""
        import flax.linen as nn
        import jax.numpy as jnp

        from lmjax.nn.losses import cross_entropy, weighted_sum

        logits = outputs.segment["logits"]
        is_other_output = np.arange(self.outputs) != self.entails
        other_logit = nn.logsumexp(logits, axis=-1, where=is_other_output, keepdims=True)
        binary_logits = jnp.concatenate([other_logit, logits[..., self.entails, None]], axis=-1)
        losses = cross_entropy(binary_logits, features.segment["target"], smoothing)
        return weighted_sum(losses, features.segment["weight"])

    @property
    def supports_label_smoothing(self) -> bool:
        return True

    def decode(self, example: Schema, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        entailment = [scipy.special.softmax(output.segment["logits"])[self.entails] for output in outputs]
        probabilities = np.array(entailment, np.float64) + 1e-30
        if len(probabilities) == 1:
            return _make_answer(example, np.append(probabilities, 1 - probabilities))
        return _make_answer(example, probabilities / probabilities.sum())

    def score(self, examples: Sequence[Schema], answers: Sequence[Answer]) -> dict[str, Any]:
        true = [_label(example.truths or ()) for example in examples]
        return {"accuracy": accuracy(true, [answer["label"] for answer in answers])}

    # Training.

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("accuracy",)

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(batch_size=16)

    def holdout_group(self, example: Schema) -> Hashable:
        return example.group or twin_key(example.text)

    def with_head_of(self, trained: Task) -> Task | None:
        if isinstance(trained, Winograd):
            return trained
        if not isinstance(trained, Classify):
            return None
        entails = trained.find_label("entailment")
        if entails is None:
            return None
        return replace(self, outputs=len(trained.labels), entails=entails)

    # Answering with a masked language model, without a head.

    can_be_cloze = True

    def cloze_texts(self, example: Schema) -> list[tuple[str, Span]]:
        """Returns the text with each candidate in the pronoun's place, and the candidate's characters there.

        A single candidate is followed by every other noun phrase of the text, to compare it with.
        """
        phrases = list(example.candidates)
        if len(phrases) == 1:
            phrases += _other_noun_phrases(example)
        return [substitute_pronoun(example, phrase) for phrase in phrases]

    def answer_by_cloze(self, example: Schema, likelihoods: Sequence[float]) -> Answer:
        """Returns the answer, from a language model's mean log-likelihood of the phrase in each of `cloze_texts`."""
        if len(example.candidates) == 1:
            likelihoods = [likelihoods[0], max(likelihoods[1:], default=-np.inf)]
        return _make_answer(example, scipy.special.softmax(likelihoods))

    # Files of predictions.

    @property
    def predictions_suffix(self) -> str:
        return ".jsonl"

    @property
    def empty_answer(self) -> Answer:
        return {"label": None, "score": None, "clusters": []}

    @property
    def input_columns(self) -> Sequence[str]:
        return ("text", "pronoun", "A", "B")

    def input_cells(self, example: Schema) -> Sequence[str]:
        return [example.text, example.text[slice(*example.pronoun)], *example.candidates]

    def format_predictions(self, answered: Iterable[tuple[Schema, Answer]]) -> Iterator[str]:
        """Streams a line of JSON for each example, as SuperGLUE takes them."""
        for example, answer in answered:
            yield json.dumps({"idx": example.id, "label": answer["label"]}) + "\n"

    def read_predictions(self, path: Path, examples: Sequence[Schema], options: ReadOptions) -> list[Answer]:
        texts = [example.text for example in examples]
        rows = read_answer_rows(path, texts, text_column="text", answer_key="label", always_filled_key="score")
        if not rows:
            rows = _read_superglue_rows(path, examples)
        labels = [row.cells[0] for row in rows]
        return [{"label": str(BOOLEAN_SPELLINGS.get(label.lower(), label.upper()))} for label in labels]


def _label(is_referent: Sequence[bool]) -> str:
    """Returns "True" or "False" for a single candidate, and for several the right one's letter, such as "B"."""
    if len(is_referent) == 1:
        return str(bool(is_referent[0]))
    return chr(ord("A") + list(is_referent).index(True))


def _make_answer(example: Schema, probabilities: np.ndarray) -> Answer:
    """Returns the answer, given each candidate's probability, or for a single candidate `[p(right), p(wrong)]`."""
    best = int(probabilities.argmax())
    referent = None
    if best < len(example.candidates):
        referent = next(iter(find_phrase(example.text, example.candidates[best])), None)
    return {
        "label": _label([index == best for index in range(len(example.candidates))]),
        "score": float(probabilities[best]),
        "clusters": pronoun_clusters(example.text, example.pronoun, referent),
    }


def _other_noun_phrases(example: Schema) -> list[str]:
    """Returns the text's noun phrases, except the pronoun and those that end in a word of the first candidate."""
    candidate_words = set(re.findall(r"\w+", example.candidates[0].lower()))
    phrases = []
    for match in _NOUN_PHRASE.finditer(example.text):
        phrase = match.group()
        is_pronoun = match.start() == example.pronoun[0]
        names_candidate = phrase.split()[-1].lower() in candidate_words
        if not (is_pronoun or names_candidate or _FUNCTION_WORD.fullmatch(phrase)):
            phrases.append(phrase)
    return list(dict.fromkeys(phrases))


def _unlabelled_schema(parsed: PronounInput | None, where: str, schema_id: int | None) -> Schema | EmptyInput:
    if parsed is None:
        return EmptyInput(where)
    candidates = tuple(parsed.text[start:end] for start, end in parsed.candidates)
    return Schema(parsed.text, parsed.pronoun, candidates, None, where, schema_id)


def _is_table_with(path: Path, options: ReadOptions, column: str) -> bool:
    return is_table(path, options, ["text", column]) and has_column(path, options, ["text"], column)


def _read_superglue_rows(path: Path, examples: Sequence[Schema]) -> list[Row]:
    """Returns the row with each example's label. Rows are matched by "idx" if they have every id, and else in order."""
    if has_column(path, ReadOptions(), ["label"], "idx"):
        rows = list(read_table(path, ["label", "idx"]))
        row_keys = distinct_keys(int(row.number(1)) for row in rows)
        row_by_key = dict(zip(row_keys, rows, strict=True))
        keys = distinct_keys(example.id for example in examples)
        if all(key in row_by_key for key in keys):
            return [row_by_key[key] for key in keys]
        are_row_numbers = sorted(row.number(1) for row in rows) == list(range(len(rows)))
        if are_row_numbers:
            rows.sort(key=lambda row: row.number(1))
    else:
        rows = list(read_table(path, ["label"]))
    require_same_count(path, len(rows), len(examples), "rows")
    return rows
