"""Natural Questions: which part of a page answers a question, and in which few words.

Each top-level candidate is read beside the question on its own, so a window is never spent on markup or split over two.
"""

import json
import re
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import numpy as np
import scipy

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import UserError
from lmjax.data.formats import Span
from lmjax.data.formats.ids import distinct_keys
from lmjax.data.formats.question_answering.natural_questions import (
    Annotation,
    Page,
    Prediction,
    is_natural_questions,
    prediction_to_json,
    read_pages,
    read_predictions,
)
from lmjax.data.formats.question_answering.squad import Question
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.reader import Row
from lmjax.io.json_text import parse_json
from lmjax.metrics.natural_questions import nq_scores
from lmjax.models.task_heads import PassageHead
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.tasks.base.answer_spans import (
    BERT_QUESTION_TOKENS,
    WindowRules,
    answer_length_limit,
    best_span,
    chance,
    covering,
    question_windows,
    span_losses,
)
from lmjax.tasks.base.answer_tables import AnswerTable
from lmjax.tasks.base.inputs import by_id
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Loss, Task, Window
from lmjax.tasks.squad import Squad, read_unlabelled_questions
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence
from lmjax.tokenizers.words import Words

_KINDS = ("none", "long", "short", "yes", "no")
_NEGATIVES = 5  # candidates without the answer that training reads from each page
_STEM = 5  # letters that two forms of a word are taken to share
_TABLE = AnswerTable(text="question", answer="guess", marker="guess")
_NOTHING = Prediction(None, -1e9, (), None, -1e9)


def _label(page: Page) -> Annotation:
    """The annotation to learn from: the fullest, if enough annotators found an answer."""
    found = [annotation for annotation in page.annotations or () if annotation.long]
    if len(found) < min(len(page.annotations or (None,)), 2):
        return Annotation(None, (), None)
    return max(found, key=lambda annotation: bool(annotation.shorts or annotation.yes_no))


def _kind(label: Annotation) -> str:
    return (label.yes_no or ("short" if label.shorts else "long" if label.long else "none")).lower()


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _guess_in(row: Row) -> Prediction:
    """Parses the JSON that `predict` writes in the column `guess`."""
    try:
        guess = Prediction(**parse_json(row.cells[0], row.where))
        long = None
        if guess.long:
            start, end = guess.long
            long = (int(start), int(end))
        shorts = tuple((int(start), int(end)) for start, end in guess.shorts)
        return Prediction(
            long, float(guess.long_score), shorts, str(guess.yes_no or "") or None, float(guess.short_score)
        )
    except UserError:
        raise
    except (TypeError, ValueError, OverflowError):
        raise UserError(f"{row.where}: 'guess' is not as `predict` writes it.") from None


def _as_page(question: Question | EmptyInput) -> Page | EmptyInput:
    """The candidates are the context's paragraphs: parted by blank lines, or failing those by line ends."""
    if isinstance(question, EmptyInput):
        return question
    text = question.context
    spans = Words.split(text).spans
    separator = r"\n\s*\n" if re.search(r"\S\s*\n\s*\n\s*\S", text) else "\n"
    breaks = [match.start() for match in re.finditer(separator, text)]
    borders = sorted({0, *np.searchsorted(spans[:, 0], breaks).tolist(), len(spans)})
    markup = np.zeros(len(spans), bool)
    return Page(question.id, question.question, text, spans, markup, tuple(pairwise(borders)), None, question.where)


@dataclass(frozen=True)
class NaturalQuestions(Task):
    long_threshold: float = 0.0
    short_threshold: float = -2.0
    overlap: int | None = None
    max_question_tokens: int | None = BERT_QUESTION_TOKENS
    """Where a question is cut. Training sets it to None, which lets a question fill half of a window."""
    max_answer_characters: int = 0
    """A short answer of more than 30 tokens may have about this many characters. Training sets it from its answers."""

    stored_name = "nq"
    uses_token_outputs = True
    head_inputs = ("asked",)
    streams_examples = True
    chunk_size = 64
    predictions_suffix = ".json"
    data_formats = ("nq", "squad")

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(max_length=384, batch_size=16, epochs=2, head_learning_rate=2e-3, readout="reader")

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("long_f1", "short_f1")

    @property
    def empty_answer(self) -> Answer:
        return {"answer": "", "start": None, "end": None, "long_answer": None, "guess": None}

    @property
    def input_columns(self) -> Sequence[str]:
        return ("question", "context")

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Page | EmptyInput]:
        if labelled:
            pages = read_pages(path, options.encoding, reading=reading)
            if reading.uses_v1_rules:
                return pages
            return (replace(page, group=_checksum(page.text)) for page in pages)
        if is_natural_questions(path, options):
            pages = read_pages(path, options.encoding, labelled=False)
            return (EmptyInput(page.where) if page.is_blank else page for page in pages)
        return map(_as_page, read_unlabelled_questions(path, options, reading))

    def parse_input(self, given: Any) -> Page | EmptyInput:
        return _as_page(Squad(self.name).parse_input(given))

    def holdout_group(self, example: Page) -> Hashable | None:
        return example.group

    def fit(self, examples: Iterable[Page]) -> Task:
        lengths = []
        for page in examples:
            if shorts := _label(page).shorts:
                start = page.offsets[min(shorts)[0], 0]
                end = page.offsets[max(shorts)[1] - 1, 1]
                lengths.append(int(end - start))
        return replace(self, max_question_tokens=None, max_answer_characters=answer_length_limit(lengths))

    def strip_for_scoring(self, example: Page) -> Page:
        return replace(example, text="", offsets=np.zeros((0, 2), int), markup=np.zeros(0, bool), candidates=())

    def texts_and_labels(self, example: Page) -> tuple[Sequence[str], Sequence[str]]:
        return [example.question, example.text], [_kind(_label(example))]

    def input_cells(self, example: Any) -> Sequence[str]:
        return self.texts_and_labels(example)[0]

    def truncation_warning(self, num_cut: int, num_examples: int, max_length: int, remedy: str = "") -> str:
        return f"{num_cut:,} of {num_examples:,} questions are too long, and were cut."

    def head(self) -> nn.Module:
        return PassageHead(len(_KINDS))

    def featurize(
        self, examples: Sequence[Page], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        return [list(self._windows(page, tokenizer, max_length, training)) for page in examples]

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        """Whether there is a span is the kind's to say, so the edges learn only where there is one."""
        kinds = features.segment["kind"]
        spans = span_losses(outputs, features, inputs) * (kinds == _KINDS.index("short"))
        return weighted_sum(
            cross_entropy(outputs.segment["logits"], kinds, smoothing) + spans, features.segment["weight"]
        )

    def decode(self, example: Page, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        """A long answer's score is the log-odds that its window holds one; a short one's is its log-probability."""
        guess = _NOTHING
        if windows:
            kinds = scipy.special.log_softmax(
                np.array([output.segment["logits"] for output in outputs], np.float64), axis=1
            )
            odds = scipy.special.logsumexp(kinds[:, 1:], axis=1) - kinds[:, 0]
            number = windows[odds.argmax()].features.segment["candidate"]
            shorts: list[tuple[float, tuple[Span, ...], str | None]] = []
            for window, output, (_, _, short, yes, no) in zip(windows, outputs, kinds, strict=True):
                if window.features.segment["candidate"] == number:
                    shorts += [(yes, (), "YES"), (no, (), "NO")]
                    if span := best_span(window, output):
                        first, last = window.text.words[[span.first, span.last]].tolist()
                        shorts.append(
                            (short + np.log(chance(window, output, span) + 1e-30), ((first, last + 1),), None)
                        )
            score, spans, yes_no = max(shorts, key=lambda found: found[0])
            guess = Prediction(example.candidates[number], float(odds.max()), spans, yes_no, float(score))
        words = Words(example.text, example.offsets)
        short = words.mention(*guess.shorts[0]) if guess.shorts else {"text": (guess.yes_no or "").lower()}
        return {
            "answer": short["text"],
            "start": short.get("start"),
            "end": short.get("end"),
            "long_answer": guess.long and words.mention(*guess.long),
            "guess": guess._asdict(),
        }

    def tune_thresholds(self, examples: Sequence[Page], answers: Sequence[Answer]) -> Self:
        scores = self.score(examples, answers)
        found = [name for name in ("long", "short") if scores[f"{name}_f1"]]
        return replace(self, **{f"{name}_threshold": scores[f"{name}_threshold"] for name in found})

    def apply_thresholds(self, answer: Answer) -> Answer:
        """`guess` stays whole, since the official scorer chooses its own thresholds."""
        if answer["guess"]["long_score"] < self.long_threshold:
            answer = answer | {"long_answer": None}
        if answer["long_answer"] is None or answer["guess"]["short_score"] < self.short_threshold:
            answer = answer | {"answer": "", "start": None, "end": None}
        return answer

    def score(self, examples: Sequence[Page], answers: Sequence[Answer]) -> dict[str, Any]:
        return nq_scores([page.annotations or () for page in examples], [Prediction(**x["guess"]) for x in answers])

    def format_predictions(self, answered: Iterable[tuple[Page, Answer]]) -> Iterator[str]:
        yield '{"predictions": ['
        for number, (page, answer) in enumerate(answered):
            yield f"{',' if number else ''}\n  {json.dumps(prediction_to_json(page.id, Prediction(**answer['guess'])))}"
        yield "\n]}\n"

    def read_predictions(self, path: Path, examples: Sequence[Page], options: ReadOptions) -> list[Answer]:
        if rows := _TABLE.read(path, [page.question for page in examples]):
            return [{"guess": _guess_in(row)._asdict()} for row in rows]
        keys = distinct_keys(page.id for page in examples)
        guesses = by_id(path, read_predictions(path), keys)
        return [{"guess": (guess or _NOTHING)._asdict()} for guess in guesses]

    def _windows(self, page: Page, tokenizer: Tokenizer, max_length: int, training: bool) -> Iterator[Window]:
        """Their `words` count the page's tokens. A long answer inside a candidate is learned as that candidate."""
        label, words = _label(page), Words(page.text, page.offsets).strings
        holds = [bool(label.long and start <= label.long[0] < end) for start, end in page.candidates]
        chosen = [number for number, (start, end) in enumerate(page.candidates) if not page.markup[start:end].all()]
        if training:
            others = [number for number in chosen if not holds[number]]
            drawn = np.random.default_rng(zlib.crc32(str(page.id).encode())).permutation(others)[:_NEGATIVES]
            chosen = [number for number in chosen if holds[number] or number in drawn]
        rules = WindowRules(max_length, self.overlap, self.max_question_tokens, self.max_answer_characters)
        short = (min(label.shorts)[0], max(label.shorts)[1]) if label.shorts else None
        for number in chosen:
            start, end = page.candidates[number]
            plain = start + np.flatnonzero(~page.markup[start:end])
            # Most answers are in a page's first paragraphs, so the model is told the kind and the place.
            tag = words[start].strip("<>").lower() if page.markup[start] else "p"
            asked = [*Words.split(page.question).strings, ";", tag, str(min(number + 1, 20))]
            question, passage = tokenizer.encode_words([asked, [words[index] for index in plain]])
            passage = replace(passage, words=plain[passage.words].astype(np.int32))
            answer = covering(passage.words[:, None] + np.arange(2), short) if holds[number] else None
            windows = question_windows(question, passage, answer, tokenizer, rules)
            for text, features in islice(windows, 1 if training and not holds[number] else None):
                kind = _kind(label) if holds[number] else "none"
                if kind == "short" and features.token["edges"][0, 0]:
                    kind = "long"
                more = {"kind": np.int32(_KINDS.index(kind)), "candidate": np.int32(number)}
                cue = _asked(text, features.token["passage"], asked[:-3], words)
                yield Window(text, NamedArrays({**features.token, "asked": cue}, {**features.segment, **more}))


def _asked(text: TokenSequence, in_passage: np.ndarray, question: Sequence[str], page: Sequence[str]) -> np.ndarray:
    """On each question word's first token: 2 if the window has a word that starts alike, else 1."""
    stems = {page[word][:_STEM].lower() for word in set(text.words[in_passage].tolist())}
    cue = np.zeros(len(text.ids), np.int32)
    for column in np.flatnonzero((np.diff(text.words, prepend=-1) > 0) & ~in_passage):
        if text.words[column] < len(question):
            cue[column] = 1 + (question[text.words[column]][:_STEM].lower() in stems)
    return cue
