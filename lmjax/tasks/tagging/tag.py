"""A tag for each word: named entities, chunks, parts of speech."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.data.formats.tagging.tag_spelling import TagSet, TagSpelling
from lmjax.data.formats.tagging.tagged_file import TaggedFile
from lmjax.data.formats.tagging.tagged_table import word_rows
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row
from lmjax.io.storage import write_text
from lmjax.metrics import entities
from lmjax.metrics.entities import Entity, Scheme
from lmjax.models.task_heads import LinearHead
from lmjax.nn.crf import crf_loss, viterbi
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.tasks.base.inputs import refuse_label, strings
from lmjax.tasks.base.label_spellings import same_labels
from lmjax.tasks.base.model_support import Tagging, TransformersHead
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Loss, Task, Window
from lmjax.tasks.tagging.error_report import write_tagging_report
from lmjax.tasks.tagging.passages import (
    Passage,
    are_integers,
    has_integer_tags,
    has_word_rows,
    raw_passage,
    read_labelled,
    read_unlabelled,
    whole_rows,
    word_runs,
)
from lmjax.tasks.tagging.predictions import (
    PREDICTED_TAG,
    as_answer,
    conll_lines,
    entities_of,
    predicted_tags,
    read_predictions,
    span_line,
    tagged_words,
)
from lmjax.tasks.tagging.units import Unit, Units, choose_unit, encode_units
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence
from lmjax.tokenizers.windows import sliding_windows

_PLACEHOLDER = re.compile(r"(LABEL_)?\d+")


@dataclass(frozen=True)
class Tag(Task):
    """Finds entities, or gives each word a tag of its own. Answers and scores are in characters of the text."""

    text: str = "text"
    label: str | None = None
    labels: tuple[str, ...] = ()
    scheme: Scheme = "iob2"
    crf: bool = False
    constrained: bool = True
    """Whether decoding keeps to legal transitions. An imported head's scheme is unknown, so its tags stand as given."""
    context: bool = False
    overlap: int | None = None
    spelling: tuple[str, ...] = tuple(TagSpelling())
    """The fields of the training file's `Spelling`. The labels of a trained model are in the standard one."""
    unit: Unit = "word"
    """What gets one tag in a raw text."""
    writes_spans: bool = False
    """Whether its predictions are written as character spans, as its training data was, and not as CoNLL columns."""

    stored_name = "tag"
    is_tagger = True
    uses_pooled_output = False
    uses_token_outputs = True
    data_formats = ("conll", "conllu", "spans")

    @property
    def predictions_suffix(self) -> str:
        return ".jsonl" if self.writes_spans else ".conll"

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        recipe = FinetuneDefaults(learning_rate_scale=2.0, head_learning_rate=5e-3 if self.crf else None)
        return recipe._replace(max_length=256, batch_size=4) if self.context else recipe

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("f1",) if self._finds_entities else ("accuracy",)

    @property
    def supports_label_smoothing(self) -> bool:
        return not self.crf

    @property
    def empty_answer(self) -> Answer:
        return {"entities": []}

    def for_output(self, suffix: str) -> "Tag | None":
        """Gives the task that writes CoNLL columns, or None. JSON Lines is written with the user's columns."""
        return replace(self, writes_spans=False) if suffix == ".conll" else None

    def input_rows(self, path: Path, options: ReadOptions) -> Iterator[Row]:
        """Streams the input's rows. For a model trained on spans, each raw line is a row too, with its text."""
        return whole_rows(
            self._file(path, options, ReadingContext()), options, self.labels, with_lines=self.writes_spans
        )

    def answers_by_row(
        self, paths: Sequence[Path], options: ReadOptions, answered: Iterable[tuple[Any, Answer]]
    ) -> Iterator[tuple[Any, Answer]] | None:
        """Gives each row its word's tag, where the inputs are tables with a word on each row."""
        files = [self._file(path, options, ReadingContext()) for path in paths]
        if not all(has_word_rows(file, self.labels) for file in files):
            return None
        sentences = (pair for pair in answered if not isinstance(pair[0], EmptyInput))
        tags = chain.from_iterable(
            predicted_tags(sentence, answer, self._spelling_for(sentence)) for sentence, answer in sentences
        )

        def rows() -> Iterator[tuple[Any, Answer]]:
            for file in files:
                for row in word_rows(file):
                    yield row, {PREDICTED_TAG: next(tags) if row.cells[0] else None}
            assert next(tags, None) is None

        return rows()

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Passage | EmptyInput]:
        file = self._file(path, options, reading)
        if not labelled:
            yield from read_unlabelled(file, options, self.context, self.labels)
            return
        passages = list(read_labelled(file, options, self.context))
        tag_set = passages[0].tag_set if passages else None
        wants_names = self.name == "ner" or (self.labels and not are_integers(self.labels))
        lacks_names = wants_names and tag_set and are_integers(tag_set.standard)
        require(
            reading.uses_v1_rules or not lacks_names,
            f"The tags of {path} are integers. Name them in order with `labels`, as in `labels` O B-PER I-PER.",
        )
        yield from passages

    def names_file_tags(self, path: Path, options: ReadOptions) -> bool:
        """Whether `labels` names the file's integer tags. It does not where the model's outputs lack names."""
        if all(map(_PLACEHOLDER.fullmatch, self.labels)) and len(self.labels) == len(options.labels):
            return False
        return has_integer_tags(self._file(path, options, ReadingContext()))

    def parse_input(self, given: Any) -> Passage | EmptyInput:
        (text,) = strings(given, ["text"])
        return raw_passage(text)

    def texts_and_labels(self, example: Passage) -> tuple[Sequence[str], Sequence[str]]:
        return [example.words.text], [kind for _, _, kind in self._true_entities(example)]

    def count_examples(self, example: Passage) -> int:
        return example.sentence_count

    def fit(self, examples: Iterable[Passage]) -> Task:
        passages = list(examples)
        found = sorted({tag for passage in passages for tag in passage.tags or ()})
        has_spans = any(passage.is_raw for passage in passages)
        require(found != ["O"] or not has_spans, "No text has an entity. Name the column of spans with `label`.")
        require(
            len(found) > 1 or has_spans,
            f"Every word has the tag {found[0]!r}. Name the column of tags, or their key in MISC, with `label`.",
        )
        tag_sets = list(dict.fromkeys(passage.tag_set for passage in passages if passage.tag_set))
        has_only_roles = all(tag_set.has_only_roles for tag_set in tag_sets)
        require(
            self.name != "ner" or has_only_roles or any(tag_set.has_outside for tag_set in tag_sets),
            f"Tags such as {', '.join(found[:4])} spell no entities. Use `task=tag`, or name the column with `label`.",
        )
        if self.name != "ner" and not has_only_roles:
            return replace(self, labels=self.labels or tuple(found))

        types = {kind for tag_set in tag_sets for kind in tag_set.types}
        if self.labels:
            types = TagSet.of(self.labels).types
        spellings = [tag_set.spelling for tag_set in tag_sets if tag_set.spelling]
        return replace(
            self,
            labels=entities.scheme_labels(types, self.scheme),
            spelling=tuple(max(spellings, key=lambda spelling: spelling.has_types, default=TagSpelling())),
            unit=choose_unit(passages),
            writes_spans=has_spans,
        )

    def fit_for_scoring(self, examples: Sequence[Passage]) -> Task:
        return self.fit(examples)

    def with_head_of(self, trained: Task) -> Task | None:
        if not isinstance(trained, Tag):
            return None
        if not self.labels:
            return replace(trained, name=self.name)
        if (self.crf, self.scheme) != (trained.crf, trained.scheme):
            return None
        for labels in (trained.labels, trained.standard_labels):
            if sorted(labels) == sorted(self.labels):
                return replace(self, labels=labels)
        return None

    @property
    def input_columns(self) -> Sequence[str]:
        return [self.text]

    def input_cells(self, example: Any) -> Sequence[str]:
        return self.texts_and_labels(example)[0]

    @property
    def output_labels(self) -> tuple[str, ...]:
        return self.labels

    @property
    def tagging(self) -> Tagging:
        return Tagging(self.crf, self.scheme)

    @property
    def transformers_head(self) -> TransformersHead | None:
        return None if self.crf else TransformersHead("tags", self.labels)

    @property
    def steps_not_exported(self) -> list[str]:
        return ["legal transitions"] if self.constrained and entities.is_chunked(self.labels) else []

    def shared_labels(self, trained: Task) -> dict[int, int]:
        if not isinstance(trained, Tag):
            return {}
        return same_labels(self.labels, trained.standard_labels) | same_labels(self.labels, trained.labels)

    def head(self) -> nn.Module:
        return LinearHead(per_token=len(self.labels), crf=self.crf)

    def featurize(
        self, examples: Sequence[Passage], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        """Training windows do not overlap, since each word is scored once anyway."""
        overlap = 0 if training else self.overlap
        all_units = encode_units(examples, tokenizer, self.unit, training)
        return [
            list(self._windows(example, units, tokenizer, max_length, overlap))
            for example, units in zip(examples, all_units, strict=True)
        ]

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        logits, token = outputs.token["logits"], features.token
        if not self.crf:
            return weighted_sum(cross_entropy(logits, token["tag"], smoothing), token["scored"])
        transitions = jnp.where(self._legal, outputs.shared["transitions"], -1e4)
        flags = (token[name] for name in ("scored", "first", "last", "opens", "closes"))
        return crf_loss(logits, transitions, token["tag"], *flags).sum(), token["scored"].sum(dtype=jnp.float32)

    def decode(self, example: Passage, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        scored = [window.features.token["scored"] for window in windows]
        logits = np.concatenate([output.token["logits"][own] for output, own in zip(outputs, scored, strict=True)])
        spans = np.concatenate([window.text.offsets[own] for window, own in zip(windows, scored, strict=True)]).tolist()
        transitions = np.where(self._legal, outputs[0].shared.get("transitions", 0.0), -np.inf)

        found = []
        for start, end in pairwise(_borders(example, len(spans))):
            numbers = viterbi(logits[start:end], transitions)
            if self._finds_entities:
                runs = entities.to_entities(self.standard_labels[number] for number in numbers)
            else:
                runs = [(word, word + 1, self.labels[number]) for word, number in enumerate(numbers)]
            found += [(spans[start + first][0], spans[start + after - 1][1], kind) for first, after, kind in runs]
        return as_answer(example.words.text, found)

    def score(self, examples: Sequence[Passage], answers: Sequence[Answer]) -> dict[str, Any]:
        scores = entities.entity_scores(list(map(self._true_entities, examples)), list(map(entities_of, answers)))
        if self._finds_entities:
            return scores
        return {"accuracy": scores["recall"], "classes": scores["classes"]}

    def format_predictions(self, answered: Iterable[tuple[Passage, Answer]]) -> Iterator[str]:
        """JSON Lines of spans; or the word, its true tag if it has one, and the predicted tag, as conlleval reads."""
        for example, answer in answered:
            if self.writes_spans:
                yield span_line(example, answer)
            else:
                yield from conll_lines(example, answer, self._spelling_for(example), self.unit)

    def read_predictions(self, path: Path, examples: Sequence[Passage], options: ReadOptions) -> list[Answer]:
        file = TaggedFile(path, TableOptions(), ReadingContext(), self.text)
        predicted = read_predictions(file, examples, options, self._finds_entities)
        return [as_answer(example.words.text, found) for example, found in zip(examples, predicted, strict=True)]

    def write_error_report(self, folder: Path, examples: Sequence[Passage], answers: Sequence[Answer]) -> None:
        """Writes the worst errors and the confusions, and the predictions in the data's format if that is another."""
        as_data = replace(self, writes_spans=any(example.is_raw for example in examples))
        if as_data.predictions_suffix != self.predictions_suffix:
            write_text(
                folder / f"predictions{as_data.predictions_suffix}",
                as_data.format_predictions(zip(examples, answers, strict=True)),
            )

        compared = (
            (example, set(self._true_entities(example)), set(entities_of(answer)))
            for example, answer in zip(examples, answers, strict=True)
        )
        write_tagging_report(folder, compared)

    @cached_property
    def standard_labels(self) -> tuple[str, ...]:
        """The labels as `O`, `B-PER` and so on, however an imported head spells them."""
        if not self._finds_entities:
            return self.labels
        return tuple(self._label_set.standard[label] for label in self.labels)

    @cached_property
    def _label_set(self) -> TagSet:
        # Training stores entities' tags in the standard spelling, so only imported or renamed labels need recognising.
        was_renamed = tuple(self.spelling) != TagSpelling() and not entities.is_chunked(self.labels)
        if self.constrained and not was_renamed:
            return TagSet.standard_only(self.labels)
        return TagSet.of(self.labels)

    @cached_property
    def _finds_entities(self) -> bool:
        if self._label_set.with_role and self._label_set.has_only_roles:
            return True
        if self.name == "ner":
            return self._label_set.has_outside
        return not self.constrained and "O" in self.labels  # as transformers' pipeline takes an imported head

    @cached_property
    def _legal(self) -> np.ndarray:
        if self._finds_entities and self.constrained:
            return entities.allowed_transitions(self.standard_labels, self.scheme)
        return np.ones((len(self.labels) + 1,) * 2, bool)

    def _file(self, path: Path, options: ReadOptions, reading: ReadingContext) -> TaggedFile:
        text = options.text or self.text
        return TaggedFile(path, options, reading, text, bool(options.text), options.label or self.label)

    def _spelling_for(self, example: Passage) -> TagSpelling | None:
        """Chooses how to spell predicted tags: as the example's file does if that can, and else as the model does."""
        if not self._finds_entities:
            return None
        own = self._label_set.spelling or TagSpelling(*self.spelling)
        tag_set = example.tag_set
        if not (tag_set and tag_set.spelling):
            return own
        # The last column of a file that is given to `predict` may hold other things, such as parts of speech.
        if not tag_set.has_only_roles and tag_set.types.isdisjoint(self._label_set.types):
            return own
        loses_types = own.has_types and not tag_set.spelling.has_types
        return own if loses_types else tag_set.spelling

    def _true_entities(self, example: Passage) -> list[Entity]:
        """The entities in characters; or, where the tags spell none, each word."""
        return example.character_entities() if self._finds_entities else tagged_words(example)

    def _targets(self, example: Passage, units: Units) -> np.ndarray:
        """The number of each unit's true label, in the model's scheme."""
        tags = list(example.tags or ())
        if example.is_raw:
            runs = word_runs(units.words, example.character_entities())
            tags = entities.to_tags(runs, len(units.words.spans), self.scheme)
        elif self._finds_entities and example.tag_set:
            for start, end in pairwise(example.borders):
                tags[start:end] = entities.to_tags(example.tag_set.entities(tags[start:end]), end - start, self.scheme)
        numbers = {tag: self._label_number(tag, example.where) for tag in dict.fromkeys(tags)}
        return np.array([numbers[tag] for tag in tags], np.int32)

    def _label_number(self, tag: str, where: str) -> int:
        choices = [tag]
        if self._finds_entities and not self.constrained:  # An imported head may lack some roles of a type.
            choices += [f"{role}{tag[1:]}" for role in "IEBS"]
        for choice in choices:
            if choice in self.standard_labels:
                return self.standard_labels.index(choice)
        refuse_label(where, tag, self.labels)

    def _windows(
        self, example: Passage, units: Units, tokenizer: Tokenizer, max_length: int, overlap: int | None
    ) -> Iterator[Window]:
        """A unit is scored at its first token, in the window that owns that token."""
        encoding, spans = units.encoding, units.words.spans
        is_tagged = np.diff(encoding.words, prepend=-1) > 0
        if example.document:
            numbers = encoding.words - example.first_word
            is_tagged &= (numbers >= 0) & (numbers < example.borders[-1])
            spans = spans - spans[example.first_word, 0]
        # Each token gets its unit's place in the example's text, where `decode` finds it.
        encoding = replace(encoding, offsets=spans[encoding.words].astype(np.int32))
        targets = None if example.tags is None else self._targets(example, units)
        is_border = np.zeros(len(spans) + 1, bool)
        is_border[list(_borders(example, len(spans)))] = True

        for tokens, owned in sliding_windows(len(encoding.ids), tokenizer.max_text_tokens(max_length), overlap):
            if example.document and not is_tagged[tokens][owned].any():
                continue
            text = tokenizer.prepare_for_model(encoding[tokens], None, max_length)
            scored = np.zeros(len(text.ids), bool)
            scored[tokenizer.template.opening :][owned] = is_tagged[tokens][owned]
            features = {"scored": scored}
            if targets is not None:
                features["tag"] = targets[text.words]
            if targets is not None and self.crf:
                features |= _chain_marks(text, scored, is_border)
            yield Window(text, NamedArrays(features))


def _borders(example: Passage, unit_count: int) -> tuple[int, ...]:
    """The unit at which each sentence starts, and then the number of units. A raw text is one chain of tags."""
    return (0, unit_count) if example.is_raw else example.borders


def _chain_marks(text: TokenSequence, scored: np.ndarray, is_border: np.ndarray) -> dict[str, np.ndarray]:
    """Marks the tokens that open and close each sentence, and the first and last of each chain of the CRF.

    A chain is as much of a sentence as lies in this window.
    """
    opens = scored & is_border[text.words]
    closes = scored & is_border[text.words + 1]
    rank = scored.cumsum()
    first = opens | (scored & (rank == 1))
    last = closes | (scored & (rank == rank[-1]))
    return {"opens": opens, "closes": closes, "first": first, "last": last}
