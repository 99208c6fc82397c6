"""A tag for each word: named entities, chunks, parts of speech."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from lmjax.arrays import Inputs, Values
from lmjax.data.files import plain_suffix
from lmjax.data.formats.conll import Sentence, is_conll, read_sentences, sentence_lines
from lmjax.data.formats.tagged_table import read_tagged_rows
from lmjax.data.reading import Reading
from lmjax.errors import require
from lmjax.metrics import classification as metrics
from lmjax.metrics import entities
from lmjax.metrics.entities import Entity, Scheme
from lmjax.models.crf import chain_loss, viterbi
from lmjax.models.losses import cross_entropy, weighted
from lmjax.models.task_heads import LinearHead
from lmjax.tasks.inputs import read_texts, refuse_label, require_one_each, strings
from lmjax.tasks.reports import draw_confusion, write_errors
from lmjax.tasks.task import Answer, Loss, ReadOptions, Recipe, Task, Window
from lmjax.text.tokenizer import Encoding, Tokenizer
from lmjax.text.windows import slide
from lmjax.text.words import Words

_MOST_SENTENCES = 64  # in one passage, since many files mark no documents


class Passage(NamedTuple):
    """A sentence; with `context`, a document's sentences."""

    words: Words
    borders: tuple[int, ...]
    """The word at which each sentence starts, and then the number of words."""
    tags: tuple[str, ...] | None = None
    where: str = ""

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> "Passage":
        words = Words.join([word for sentence in sentences for word in sentence.words])
        tags = tuple(tag for sentence in sentences for tag in sentence.tags or ())
        return cls(words, (0, *accumulate(len(one.words) for one in sentences)), tags or None, sentences[0].where)


@dataclass(frozen=True)
class Tag(Task):
    text: str = "text"
    label: str | None = None
    labels: tuple[str, ...] = ()
    scheme: Scheme = "iob2"
    crf: bool = False
    constrained: bool = True
    """Whether decoding keeps to legal transitions. An imported head's scheme is unknown, so its tags stand as given."""
    context: bool = False
    overlap: int | None = None

    sees = "tokens"
    suffix = ".conll"

    @property
    def recipe(self) -> Recipe:
        recipe = Recipe(pace=2.0, head_rate=5e-3 if self.crf else None)
        return recipe._replace(max_length=256, batch_size=4) if self.context else recipe

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("f1",) if self._chunked else ("accuracy",)

    @property
    def smooths(self) -> bool:
        return not self.crf

    def read(self, path: Path, options: ReadOptions, reading: Reading, labelled: bool = True) -> Iterator[Passage]:
        is_sheet = plain_suffix(path) in (".csv", ".xlsx", ".parquet")
        if not labelled and (is_sheet or options.text or not is_conll(path, options.encoding)):
            yield from map(self.example, read_texts(path, self.text, options))
            return
        if is_sheet:
            sentences = read_tagged_rows(path, options, options.text, self.label)
        else:
            sentences = read_sentences(path, options.encoding, self.label, labelled)
        for _, document in groupby(sentences, lambda sentence: sentence.document):
            while part := list(islice(document, _MOST_SENTENCES if self.context else 1)):
                yield Passage.of(part)

    def example(self, given: Any) -> Passage:
        words = Words.split(*strings(given, ["text"]))
        return Passage(words, (0, len(words.spans)))

    def census(self, example: Passage) -> tuple[Sequence[str], Sequence[str]]:
        return [example.words.text], [kind for _, _, kind in self._spans(example, example.tags or ())]

    def count(self, example: Passage) -> int:
        return len(example.borders) - 1

    def fitted(self, examples: Iterable[Passage]) -> Task:
        found = sorted({tag for example in examples for tag in example.tags or ()})
        require(len(found) > 1, f"Every word has the tag {found[0]!r}. Name the column of tags with --label.")
        require(
            self.name != "ner" or "O" in found or entities.is_chunked(found),
            f"Tags such as {', '.join(found[:4])} spell no entities. Use --task=tag, or name the column with --label.",
        )
        tags = self.labels or tuple(found)
        if self.name == "ner" or entities.is_chunked(tags):
            tags = entities.scheme_labels((kind for _, _, kind in entities.to_entities(tags)), self.scheme)
        return replace(self, labels=tags)

    def as_scorer(self, examples: Sequence[Passage]) -> Task:
        return self.fitted(examples)

    def through(self, trained: Task) -> Task | None:
        if not isinstance(trained, Tag):
            return None
        if not self.labels:
            return replace(trained, name=self.name)
        fits = (set(self.labels), self.crf, self.scheme) == (set(trained.labels), trained.crf, trained.scheme)
        return replace(self, labels=trained.labels) if fits else None

    def head(self) -> nn.Module:
        return LinearHead(per_token=len(self.labels), chain=self.crf)

    def featurize(
        self, examples: Sequence[Passage], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        """Training windows do not overlap, since each word is scored once anyway."""
        encodings = tokenizer.encode_words([example.words.strings for example in examples])
        return [
            list(self._windows(example, encoding, tokenizer, max_length, 0 if training else self.overlap))
            for example, encoding in zip(examples, encodings, strict=True)
        ]

    def loss(self, outputs: Values, marks: Values, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        logits, token = outputs.token["logits"], marks.token
        if not self.crf:
            return weighted(cross_entropy(logits, token["tag"], smoothing), token["scored"])
        transitions = jnp.where(self._legal, outputs.shared["transitions"], -1e4)
        flags = (token[name] for name in ("scored", "first", "last", "opens", "closes"))
        return chain_loss(logits, transitions, token["tag"], *flags).sum(), token["scored"].sum(dtype=jnp.float32)

    def decode(self, example: Passage, windows: Sequence[Window], outputs: Sequence[Values]) -> Answer:
        parts = zip(windows, outputs, strict=True)
        logits = np.concatenate([output.token["logits"][window.marks.token["scored"]] for window, output in parts])
        transitions = np.where(self._legal, outputs[0].shared.get("transitions", 0.0), -np.inf)
        numbers = [tag for start, end in pairwise(example.borders) for tag in viterbi(logits[start:end], transitions)]
        return self._answer(example, [self.labels[number] for number in numbers])

    def score(self, examples: Sequence[Passage], answers: Sequence[Answer]) -> dict[str, Any]:
        gold, predicted = self._compared(examples, answers)
        scores = entities.entity_scores(gold, predicted)
        return scores if self._chunked else {"accuracy": scores["recall"], "classes": scores["classes"]}

    def write(self, answered: Iterable[tuple[Passage, Answer]]) -> Iterator[str]:
        """The word, the file's tag if it has one, and the predicted tag, as conlleval reads them."""
        for example, answer in answered:
            words, spans = example.words.strings, self._predicted(example, answer)
            tags = entities.to_tags(spans, len(words), "iob2") if self._chunked else [kind for _, _, kind in spans]
            columns = [words, *([example.tags] if example.tags else []), tags]
            for start, end in pairwise(example.borders):
                yield sentence_lines(*(column[start:end] for column in columns))

    def read_answers(self, path: Path, examples: Sequence[Passage], options: ReadOptions) -> list[Answer]:
        sentences = list(read_sentences(path))
        require_one_each(path, sentences, range(sum(map(self.count, examples))), "sentences")
        answers, unread = [], iter(sentences)
        for example in examples:
            given = Passage.of(list(islice(unread, self.count(example))))
            same = (given.borders, given.words.text.split()) == (example.borders, example.words.text.split())
            require(same, f"{given.where} has other words than {example.where}. Keep the sentences in order.")
            answers.append(self._answer(example, given.tags or ()))
        return answers

    def report(self, folder: Path, examples: Sequence[Passage], answers: Sequence[Answer]) -> None:
        errors, pairs = [], []
        for example, gold, predicted in zip(examples, *self._compared(examples, answers), strict=True):
            true, given = ({(start, end): kind for start, end, kind in spans} for spans in (gold, predicted))
            pairs += [(true.get(span, "(none)"), given.get(span, "(none)")) for span in true | given]
            missed, added = sorted({*gold} - {*predicted}), sorted({*predicted} - {*gold})
            if missed or added:
                words = example.words
                shown = (
                    "; ".join(f"{words.mention(a, b)['text']} ({kind})" for a, b, kind in x) for x in (missed, added)
                )
                errors.append((len(missed) + len(added), [words.text, *shown, example.where]))
        write_errors(folder, ["text", "missed", "wrongly added", "source"], errors)
        if kinds := sorted({kind for pair in pairs for kind in pair}):
            draw_confusion(folder, metrics.confusion([a for a, _ in pairs], [b for _, b in pairs], kinds), kinds)

    @cached_property
    def _chunked(self) -> bool:
        return entities.is_chunked(self.labels) or (self.name == "ner" and "O" in self.labels)

    @cached_property
    def _legal(self) -> np.ndarray:
        if self._chunked and self.constrained:
            return entities.legal_moves(self.labels, self.scheme)
        return np.ones((len(self.labels) + 1,) * 2, bool)

    def _spans(self, example: Passage, tags: Sequence[str]) -> list[Entity]:
        """The entities; or, where the tags spell none, each word."""
        if not self._chunked:
            return [(word, word + 1, tag) for word, tag in enumerate(tags)]
        return [
            (start + first, start + after, kind)
            for start, end in pairwise(example.borders)
            for first, after, kind in entities.to_entities(tags[start:end])
        ]

    def _answer(self, example: Passage, tags: Sequence[str]) -> Answer:
        spans = self._spans(example, tags)
        return {"entities": [example.words.mention(first, after) | {"label": kind} for first, after, kind in spans]}

    def _predicted(self, example: Passage, answer: Answer) -> list[Entity]:
        return [(*example.words.place(entity), entity["label"]) for entity in answer["entities"]]

    def _compared(self, examples: Sequence[Passage], answers: Sequence[Answer]) -> tuple[list[list[Entity]], ...]:
        gold = [self._spans(example, example.tags or ()) for example in examples]
        return gold, [self._predicted(*pair) for pair in zip(examples, answers, strict=True)]

    def _targets(self, example: Passage, tags: Sequence[str]) -> np.ndarray:
        """Each word's tag, respelled in the model's scheme. An imported head may lack a B- tag, or have no prefixes."""
        if self._chunked:
            sentences = (tags[start:end] for start, end in pairwise(example.borders))
            tags = [t for old in sentences for t in entities.to_tags(entities.to_entities(old), len(old), self.scheme)]
        numbers = {}
        for tag in dict.fromkeys(tags):
            choices = (tag, f"I{tag[1:]}", tag[2:]) if self._chunked and not self.constrained else (tag,)
            known = next((choice for choice in choices if choice in self.labels), None)
            numbers[tag] = self.labels.index(known) if known else refuse_label(example.where, tag, self.labels)
        return np.array([numbers[tag] for tag in tags], np.int32)

    def _windows(
        self, example: Passage, encoding: Encoding, tokenizer: Tokenizer, max_length: int, overlap: int | None
    ) -> Iterator[Window]:
        """A word is scored at its first token, in the window that owns that token."""
        leads = np.diff(encoding.words, prepend=-1) > 0
        targets = None if example.tags is None else self._targets(example, example.tags)
        is_border = np.zeros(len(example.words.spans) + 1, bool)
        is_border[list(example.borders)] = True
        for tokens, owned in slide(len(encoding.ids), tokenizer.room(max_length), overlap):
            text = tokenizer.frame(encoding[tokens], None, max_length)
            scored = np.zeros(len(text.ids), bool)
            scored[tokenizer.framing.opening :][owned] = leads[tokens][owned]
            marks = {"scored": scored}
            if targets is not None:
                marks["tag"] = targets[text.words]
            if targets is not None and self.crf:
                opens, closes, rank = (
                    scored & is_border[text.words],
                    scored & is_border[text.words + 1],
                    scored.cumsum(),
                )
                first, last = opens | scored & (rank == 1), closes | scored & (rank == rank[-1])
                marks |= {"opens": opens, "closes": closes, "first": first, "last": last}
            yield Window(text, Values(marks))
