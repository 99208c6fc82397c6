"""Winograd schemas, reduced to entailment: does the text imply its clause with a candidate in the pronoun's place?"""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import scipy

from lmjax.arrays import Inputs, Values
from lmjax.data.formats import Span
from lmjax.data.formats.winograd import Schema, is_winograd, nli_pairs, read_schemas, substitute
from lmjax.data.reading import Reading
from lmjax.data.tables import MissingColumn, read_table
from lmjax.metrics.classification import accuracy
from lmjax.models.losses import cross_entropy, weighted
from lmjax.models.task_heads import LinearHead
from lmjax.tasks.classify import Classify
from lmjax.tasks.inputs import read_fields, require_one_each
from lmjax.tasks.pronouns import FIELDS, linked, locate, occurrences
from lmjax.tasks.table import Example
from lmjax.tasks.task import Answer, Loss, ReadOptions, Recipe, Task, Window
from lmjax.text.tokenizer import Tokenizer

_TWINS_SHARE = 30  # characters: a schema's twin differs in a word near the end
# Without a parser: a name inside a sentence, or a determiner and the word after it.
_PHRASE = re.compile(r"\b(?:[Tt]he|[Aa]n?|[Hh]is|[Hh]er|[Tt]heir|[Mm]y) \w+|\b[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_NO_NAME = re.compile(
    "The|An?|S?[Hh]e|It|They|We|You|His|Her|Its|Their|My|This|That|There|When|While|If|As|But|And|So|Then|In|On|At"
    "|After|Before|Because|Although|Since|Now|One|No|All|Every"
)


@dataclass(frozen=True)
class Wnli(Classify):
    """GLUE's pairs, or those that a file of schemas reduces to."""

    def read(self, path: Path, options: ReadOptions, reading: Reading, labelled: bool = True) -> Iterator[Example]:
        if not is_winograd(path, options.encoding):
            yield from super().read(path, options, reading, labelled)
            return
        for schema in read_schemas(path, options.encoding, labelled):
            for number, pair in enumerate(nli_pairs(schema)):
                yield Example(pair, str(int(schema.truths[number])) if schema.truths else None, schema.where)

    def group(self, example: Example) -> Hashable:
        return example.texts[0][:_TWINS_SHARE]


@dataclass(frozen=True)
class Winograd(Task):
    outputs: int = 2
    entails: int = 1
    """The head's output that stands for entailment."""

    suffix = ".jsonl"

    @property
    def recipe(self) -> Recipe:
        return Recipe(batch_size=16)

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("accuracy",)

    def read(self, path: Path, options: ReadOptions, reading: Reading, labelled: bool = True) -> Iterator[Schema]:
        if labelled or is_winograd(path, options.encoding):
            return read_schemas(path, options.encoding, labelled)
        return (self.example(fields) for _, fields in read_fields(path, options, FIELDS, optional=1))

    def example(self, given: Any) -> Schema:
        text, pronoun, candidates = locate(given, range(1, 100))
        return Schema(text, pronoun, tuple(text[start:end] for start, end in candidates), None, "")

    def group(self, example: Schema) -> Hashable:
        return example.text[:_TWINS_SHARE]

    def census(self, example: Schema) -> tuple[Sequence[str], Sequence[str]]:
        return [example.text], [_label(example.truths or ())]

    def through(self, trained: Task) -> Task | None:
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
            marks = Values({}, {"target": np.int32(truth), "weight": np.float32(1)})
            return Window(tokenizer.frame(premise, hypothesis, max_length), marks)

        return [list(map(window, nli_pairs(x), x.truths or [False] * len(x.candidates))) for x in examples]

    def loss(self, outputs: Values, marks: Values, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        logits = outputs.segment["logits"]
        others = nn.logsumexp(logits, -1, where=np.arange(self.outputs) != self.entails, keepdims=True)
        both = jnp.concatenate([others, logits[..., self.entails, None]], -1)
        return weighted(cross_entropy(both, marks.segment["target"], smoothing), marks.segment["weight"])

    def decode(self, example: Schema, windows: Sequence[Window], outputs: Sequence[Values]) -> Answer:
        chances = (
            np.array([scipy.special.softmax(output.segment["logits"])[self.entails] for output in outputs], np.float64)
            + 1e-30
        )
        return _answer(example, chances / chances.sum() if len(chances) > 1 else np.append(chances, 1 - chances))

    def by_cloze(
        self, examples: Sequence[Schema], likelihoods: Callable[[list[tuple[str, Span]]], Any]
    ) -> list[Answer]:
        """Answers from a language model's mean log-likelihood of each candidate in the pronoun's place.

        A lone candidate is right if it beats every other phrase of the text that might be one.
        """
        choices = [[*x.candidates, *(_rivals(x) if len(x.candidates) == 1 else ())] for x in examples]
        pairs = list(zip(examples, choices, strict=True))
        found, answers = iter(likelihoods([substitute(x, choice) for x, each in pairs for choice in each])), []
        for example, each in pairs:
            scores = [next(found) for _ in each]
            lone = [scores[0], max(scores[1:], default=-np.inf)]
            answers.append(_answer(example, scipy.special.softmax(lone if len(example.candidates) == 1 else scores)))
        return answers

    def score(self, examples: Sequence[Schema], answers: Sequence[Answer]) -> dict[str, Any]:
        return {"accuracy": accuracy([_label(x.truths or ()) for x in examples], [x["label"] for x in answers])}

    def write(self, answered: Iterable[tuple[Schema, Answer]]) -> Iterator[str]:
        """As SuperGLUE takes them."""
        return (
            json.dumps({"idx": index, "label": answer["label"]}) + "\n" for index, (_, answer) in enumerate(answered)
        )

    def read_answers(self, path: Path, examples: Sequence[Schema], options: ReadOptions) -> list[Answer]:
        try:
            rows = sorted(read_table(path, ["label", "idx"]), key=lambda row: row.number(1))
        except MissingColumn:
            rows = list(read_table(path, ["label"]))
        answers = [{"label": row.cells[0].title()} for row in rows]
        require_one_each(path, answers, examples, "rows")
        return answers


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
