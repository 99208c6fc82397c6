"""GAP: which of two names a pronoun refers to, if either."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
import scipy

from lmjax.arrays import Inputs, Values
from lmjax.data.formats.gap import Snippet, read_snippets, read_verdicts
from lmjax.data.reading import Reading
from lmjax.metrics.coreference import gap_scores
from lmjax.models.losses import cross_entropy, weighted
from lmjax.models.task_heads import ReferentHead
from lmjax.tasks.inputs import by_id, is_table, read_fields
from lmjax.tasks.pronouns import FIELDS, linked, locate
from lmjax.tasks.spans import covering
from lmjax.tasks.task import Answer, Loss, ReadOptions, Recipe, Task, Window
from lmjax.text.tokenizer import Encoding, Tokenizer

_LABELS = ("A", "B", "neither")


def _choice(snippet: Snippet) -> int:
    return [*(snippet.truths or (False, False)), True].index(True)


def _verdicts(answer: Answer) -> tuple[bool, bool]:
    return answer.get("verdicts") or (answer["label"] == "A", answer["label"] == "B")


@dataclass(frozen=True)
class Gap(Task):
    sees = "tokens"
    cues = ("role",)
    suffix = ".tsv"

    @property
    def recipe(self) -> Recipe:
        return Recipe(max_length=256, batch_size=16, head_rate=1e-3)

    def read(self, path: Path, options: ReadOptions, reading: Reading, labelled: bool = True) -> Iterator[Snippet]:
        if labelled or is_table(path, options):
            return read_snippets(path, options, labelled)
        lines = read_fields(path, options, FIELDS)
        return (self.example(fields)._replace(id=str(number)) for number, fields in lines)

    def example(self, given: Any) -> Snippet:
        text, pronoun, (first, second) = locate(given, [2])
        return Snippet("", text, pronoun, (first, second), None, "")

    def census(self, example: Snippet) -> tuple[Sequence[str], Sequence[str]]:
        return [example.text], [_LABELS[_choice(example)]]

    def head(self) -> nn.Module:
        return ReferentHead()

    def featurize(
        self, examples: Sequence[Snippet], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        pairs = zip(examples, tokenizer.encode([example.text for example in examples]), strict=True)
        return [[_window(example, encoding, tokenizer, max_length)] for example, encoding in pairs]

    def loss(self, outputs: Values, marks: Values, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        losses = cross_entropy(outputs.segment["logits"], marks.segment["target"], smoothing)
        return weighted(losses, marks.segment["weight"])

    def decode(self, example: Snippet, windows: Sequence[Window], outputs: Sequence[Values]) -> Answer:
        chances = scipy.special.softmax(outputs[0].segment["logits"])
        cluster = linked(example.text, example.pronoun, [*example.candidates, None][chances.argmax()])
        return {"label": _LABELS[chances.argmax()], "score": float(chances.max()), **cluster}

    def score(self, examples: Sequence[Snippet], answers: Sequence[Answer]) -> dict[str, Any]:
        gold = [example.truths or (False, False) for example in examples]
        return gap_scores(gold, list(map(_verdicts, answers)), [x.text[slice(*x.pronoun)] for x in examples])

    def write(self, answered: Iterable[tuple[Snippet, Answer]]) -> Iterator[str]:
        for example, answer in answered:
            yield "\t".join([example.id, *(str(verdict).upper() for verdict in _verdicts(answer))]) + "\n"

    def read_answers(self, path: Path, examples: Sequence[Snippet], options: ReadOptions) -> list[Answer]:
        found = by_id(path, read_verdicts(path, ReadOptions()), [example.id for example in examples])
        return [{"verdicts": verdicts or (False, False)} for verdicts in found]


def _window(example: Snippet, encoding: Encoding, tokenizer: Tokenizer, max_length: int) -> Window:
    """Of a long text, it keeps the tokens nearest to the pronoun and the names."""
    roles, columns = np.zeros(len(encoding.ids), np.int32), np.arange(len(encoding.ids))
    distances = np.full(len(columns), len(columns))
    for role, span in zip((2, 3, 1), (*example.candidates, example.pronoun), strict=True):
        if tokens := covering(encoding.offsets, span):
            roles[slice(*tokens)] = role
            distances = np.minimum(distances, abs(columns - tokens[0]))
    kept = np.sort(np.argsort(distances, kind="stable")[: tokenizer.room(max_length)])
    text = replace(tokenizer.frame(encoding[kept], None, max_length), cut=len(kept) < len(columns))
    targets = {"target": np.int32(_choice(example)), "weight": np.float32(1)}
    cue = np.zeros(len(text.ids), np.int32)
    cue[text.words >= 0] = roles[kept]
    return Window(text, Values({"role": cue}, targets))
