"""GAP: which of two names a pronoun refers to, if either."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
import scipy

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.data.formats.coreference.gap import COLUMNS, GapExample, read_gap_examples, read_gap_predictions
from lmjax.data.formats.ids import distinct_keys
from lmjax.data.reading import ReadingContext
from lmjax.metrics.coreference import GapPrediction, gap_scores
from lmjax.models.task_heads import ReferentHead
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.tasks.base.answer_spans import covering
from lmjax.tasks.base.answer_tables import AnswerTable
from lmjax.tasks.base.inputs import by_id, is_table
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.pronouns import Located, linked, locate, locate_row, read_pronoun_lines
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Loss, Task, Window
from lmjax.tokenizers.tokenizer import Encoding, Tokenizer

_LABELS = ("A", "B", "neither")
_TABLE = AnswerTable(text="Text", answer="label", marker="score")


def _choice(snippet: GapExample) -> int:
    return [*(snippet.truths or (False, False)), True].index(True)


def _snippet(located: Located | None, id: str, where: str) -> GapExample | EmptyInput:
    if located is None:
        return EmptyInput(where)
    first, second = located.candidates
    return GapExample(id, located.text, located.pronoun, (first, second), None, where)


def _with_spans(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Turns a data frame's row in GAP's columns into its text and the `(start, end)` of each mention."""
    text, *cells = row
    spans = []
    for words, offset in zip(cells[::2], cells[1::2], strict=True):
        digits = re.fullmatch(r"([0-9]{1,15})(\.0)?", str(offset))
        start = int(digits[1]) if digits else len(text)
        require(not text or text.startswith(words, start), f"{text!r:.60} does not have {words!r} at {offset!r}.")
        spans.append((start, start + len(words)))
    return (text, *spans)


def _verdicts(answer: Answer) -> GapPrediction:
    return answer.get("verdicts") or (answer["label"] == "A", answer["label"] == "B")


@dataclass(frozen=True)
class Gap(Task):
    stored_name = "gap"
    uses_pooled_output = False
    uses_token_outputs = True
    head_inputs = ("role",)
    predictions_suffix = ".tsv"

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(max_length=256, batch_size=16, head_learning_rate=1e-3)

    @property
    def empty_answer(self) -> Answer:
        return {"label": None, "score": None, "clusters": []}

    @property
    def input_columns(self) -> Sequence[str]:
        return COLUMNS

    def input_cells(self, example: GapExample) -> Sequence[str]:
        cells = [example.text]
        for start, end in (example.pronoun, *example.candidates):
            cells += [example.text[start:end], str(start)]
        return cells

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[GapExample | EmptyInput]:
        if not labelled and not is_table(path, options, COLUMNS):
            for number, row in enumerate(read_pronoun_lines(path, options), 1):
                yield _snippet(locate_row(row, [2]), str(number), row.where)
            return
        for snippet in read_gap_examples(path, options, labelled, reading):
            yield snippet if snippet.text else EmptyInput(snippet.where)

    def parse_input(self, given: Any) -> GapExample | EmptyInput:
        if isinstance(given, tuple) and len(given) == len(COLUMNS):
            given = _with_spans(given)
        return _snippet(locate(given, [2]), "", "")

    def texts_and_labels(self, example: GapExample) -> tuple[Sequence[str], Sequence[str]]:
        return [example.text], [_LABELS[_choice(example)]]

    def head(self) -> nn.Module:
        return ReferentHead()

    def featurize(
        self, examples: Sequence[GapExample], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        pairs = zip(examples, tokenizer.encode([example.text for example in examples]), strict=True)
        return [[_window(example, encoding, tokenizer, max_length)] for example, encoding in pairs]

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        losses = cross_entropy(outputs.segment["logits"], features.segment["target"], smoothing)
        return weighted_sum(losses, features.segment["weight"])

    def decode(self, example: GapExample, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        chances = scipy.special.softmax(outputs[0].segment["logits"])
        cluster = linked(example.text, example.pronoun, [*example.candidates, None][chances.argmax()])
        return {"label": _LABELS[chances.argmax()], "score": float(chances.max()), **cluster}

    def score(self, examples: Sequence[GapExample], answers: Sequence[Answer]) -> dict[str, Any]:
        gold = [example.truths or (False, False) for example in examples]
        return gap_scores(gold, list(map(_verdicts, answers)), [x.text[slice(*x.pronoun)] for x in examples])

    def format_predictions(self, answered: Iterable[tuple[GapExample, Answer]]) -> Iterator[str]:
        for example, answer in answered:
            yield "\t".join([example.id, *(str(verdict).upper() for verdict in _verdicts(answer))]) + "\n"

    def read_predictions(self, path: Path, examples: Sequence[GapExample], options: ReadOptions) -> list[Answer]:
        if rows := _TABLE.read(path, [example.text for example in examples]):
            for row in rows:
                require(row.cells[0] in _LABELS, f"{row.where}: {row.cells[0]!r} is not one of {', '.join(_LABELS)}.")
            return [{"label": row.cells[0]} for row in rows]
        keys = distinct_keys(example.id for example in examples)
        found = by_id(path, read_gap_predictions(path, ReadOptions()), keys)
        return [{"verdicts": verdicts or (None, None)} for verdicts in found]


def _window(example: GapExample, encoding: Encoding, tokenizer: Tokenizer, max_length: int) -> Window:
    """Of a long text, it keeps the tokens nearest to the pronoun and the names."""
    roles, columns = np.zeros(len(encoding.ids), np.int32), np.arange(len(encoding.ids))
    distances = np.full(len(columns), len(columns))
    for role, span in zip((2, 3, 1), (*example.candidates, example.pronoun), strict=True):
        if tokens := covering(encoding.offsets, span):
            roles[slice(*tokens)] = role
            distances = np.minimum(distances, abs(columns - tokens[0]))
    kept = np.sort(np.argsort(distances, kind="stable")[: tokenizer.max_text_tokens(max_length)])
    text = replace(tokenizer.prepare_for_model(encoding[kept], None, max_length), truncated=len(kept) < len(columns))
    targets = {"target": np.int32(_choice(example)), "weight": np.float32(1)}
    cue = np.zeros(len(text.ids), np.int32)
    cue[text.words >= 0] = roles[kept]
    return Window(text, NamedArrays({"role": cue}, targets))
