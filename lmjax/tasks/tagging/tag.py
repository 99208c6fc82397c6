"""Tagging: a tag for each word, for named entities, chunks or parts of speech."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.data.formats.tagging.registry import TAGGED_FORMAT_NAMES
from lmjax.data.formats.tagging.tag_spelling import TagSet, TagSpelling
from lmjax.data.formats.tagging.tagged_file import TaggedFile
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row
from lmjax.io.storage import write_text
from lmjax.metrics.entities import Scheme, entity_scores, is_chunked, scheme_labels
from lmjax.tasks.base.inputs import parse_texts
from lmjax.tasks.base.labels import same_labels
from lmjax.tasks.base.model_support import Tagging, TransformersHead
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Head, Loss, Task, Window
from lmjax.tasks.tagging import passage_reading
from lmjax.tasks.tagging.error_report import write_tagging_report
from lmjax.tasks.tagging.passages import Passage, answer_entities, entity_record, raw_passage
from lmjax.tasks.tagging.prediction_formats import conll_lines, predicted_tags, span_line, tag_word_rows
from lmjax.tasks.tagging.prediction_matching import read_predicted_entities
from lmjax.tasks.tagging.tag_vocabulary import TagVocabulary
from lmjax.tasks.tagging.tag_windows import add_targets, decode_entities, passage_windows
from lmjax.tasks.tagging.units import Unit, choose_unit, encode_units
from lmjax.tokenizers.tokenizer import Tokenizer

_UNNAMED_LABEL = re.compile(r"(LABEL_)?\d+")


@dataclass(frozen=True)
class Tag(Task):
    """Finds entities, or gives each word a tag of its own. Answers and scores are in characters of the text."""

    text: str = "text"
    """The name of the column that holds the words or the texts."""
    label: str | None = None
    """The name or number of the column that holds the tags or the spans. With None, it is detected."""
    labels: tuple[str, ...] = ()
    """The tags, in the order of the head's outputs."""
    scheme: Scheme = "iob2"
    """The tags by which the model marks entities, whichever the files use."""
    crf: bool = False
    """Whether the head has a CRF, in place of a softmax for each word."""
    constrained: bool = True
    """Whether decoding keeps to legal transitions. It is false for a head from transformers, of unknown scheme."""
    context: bool = False
    """Whether each sentence is read with the document around it."""
    overlap: int | None = None
    """The number of tokens that neighbouring windows share."""
    spelling: tuple[str, ...] = tuple(TagSpelling())
    """How the training file spelled its tags, as the fields of a `TagSpelling`. `labels` has the form "B-PER"."""
    unit: Unit = "word"
    """What gets one tag in an unsplit text: a word, a part of a word, or a subword token."""
    writes_spans: bool = False
    """Whether predictions are written as character spans, as the training data was, and not as CoNLL columns."""

    stored_name = "tag"
    is_tagger = True
    uses_pooled_output = False
    uses_token_outputs = True
    data_formats = TAGGED_FORMAT_NAMES

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Passage | EmptyInput]:
        file = self._tagged_file(path, options, reading)
        if not labelled:
            yield from passage_reading.read_unlabelled_passages(file, options, self.context, self.labels)
            return
        passages = passage_reading.read_labelled_passages(file, options, self.context)
        needs_names = self._expects_entities or (self.labels and not passage_reading.are_integers(self.labels))
        if passages and passages[0].tag_set and needs_names and not reading.uses_v1_rules:
            require(
                not passage_reading.are_integers(passages[0].tag_set.standard),
                f"The tags of {path} are integers. Name them in order with `labels`, such as O B-PER I-PER.",
            )
        yield from passages

    def parse_input(self, value: Any) -> Passage | EmptyInput:
        (text,) = parse_texts(value, ["text"])
        return raw_passage(text)

    def texts_and_labels(self, example: Passage) -> tuple[Sequence[str], Sequence[str]]:
        return [example.words.text], [label for _, _, label in self.vocabulary.true_entities(example)]

    def featurize(
        self, examples: Sequence[Passage], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        overlap = 0 if training else self.overlap  # Each word is in the loss once anyway.
        all_windows = []
        for example, units in zip(examples, encode_units(examples, tokenizer, self.unit, training), strict=True):
            windows = list(passage_windows(example, units, tokenizer, max_length, overlap))
            if example.tags is not None:
                windows = add_targets(windows, example, self.vocabulary.true_label_ids(example, units.words), self.crf)
            all_windows.append(windows)
        return all_windows

    @property
    def output_sizes(self) -> NamedArrays:
        shared = {"transitions": len(self.labels) + 1} if self.crf else {}
        return NamedArrays(token={"logits": len(self.labels)}, shared=shared)

    def head(self) -> Head:
        from lmjax.models.task_heads import LinearHead

        return LinearHead(per_token=len(self.labels), crf=self.crf)

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        import jax.numpy as jnp

        from lmjax.nn.crf import crf_loss
        from lmjax.nn.losses import cross_entropy, weighted_sum

        logits = outputs.token["logits"]
        token = features.token
        if not self.crf:
            return weighted_sum(cross_entropy(logits, token["tag"], smoothing), token["scored"])
        transitions = jnp.where(self.vocabulary.may_follow, outputs.shared["transitions"], -1e4)
        # "scored" marks the tokens that get a tag. Of those, "opens" and "closes" mark the ends of each sentence, and
        # "first" and "last" the ends of as much of it as lies in the window.
        masks = [token[name] for name in ("scored", "first", "last", "opens", "closes")]
        return crf_loss(logits, transitions, token["tag"], *masks).sum(), token["scored"].sum(dtype=jnp.float32)

    def decode(self, example: Passage, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        scored_entities = decode_entities(example, windows, outputs, self.vocabulary)
        text = example.words.text
        return {"entities": [entity_record(text, entity) | {"score": score} for entity, score in scored_entities]}

    def score(self, examples: Sequence[Passage], answers: Sequence[Answer]) -> dict[str, Any]:
        true = [self.vocabulary.true_entities(example) for example in examples]
        scores = entity_scores(true, [answer_entities(answer) for answer in answers])
        if self.vocabulary.marks_entities:
            return scores
        # Each word is an entity of its own here, so the recall is the share of words that are tagged correctly.
        return {"accuracy": scores["recall"], "classes": scores["classes"]}

    @cached_property
    def vocabulary(self) -> TagVocabulary:
        """What the labels mean, and how they convert to and from entities."""
        spelling = TagSpelling(*self.spelling)
        return TagVocabulary(self.labels, self.scheme, self.constrained, spelling, self._expects_entities)

    # Training.

    @property
    def main_scores(self) -> tuple[str, ...]:
        if self.vocabulary.marks_entities:
            return ("f1",)
        return ("accuracy",)

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        defaults = FinetuneDefaults(learning_rate_scale=2.0)
        if self.crf:
            defaults = defaults._replace(head_learning_rate=5e-3)
        if self.context:
            defaults = defaults._replace(max_length=256, batch_size=4)
        return defaults

    @property
    def supports_label_smoothing(self) -> bool:
        return not self.crf

    def count_examples(self, example: Passage) -> int:
        return example.sentence_count

    def fit(self, examples: Iterable[Passage]) -> Task:
        passages = list(examples)
        tags = sorted(set(chain.from_iterable(passage.tags or () for passage in passages)))
        has_spans = any(passage.is_raw for passage in passages)
        require(tags != ["O"] or not has_spans, "No text has an entity. Name the column of spans with `label`.")
        require(
            len(tags) > 1 or has_spans,
            f"Every word has the tag {tags[0]!r}. Name the column of tags, or their key in MISC, with `label`.",
        )
        tag_sets = list(dict.fromkeys(passage.tag_set for passage in passages if passage.tag_set))
        if not all(tag_set.has_only_roles for tag_set in tag_sets):
            if not self._expects_entities:
                return replace(self, labels=self.labels or tuple(tags))
            require(
                any(tag_set.has_outside for tag_set in tag_sets),
                f"Tags such as {', '.join(tags[:4])} spell no entities."
                " Use `task=tag`, or name the column with `label`.",
            )

        types = set(chain.from_iterable(tag_set.types for tag_set in tag_sets))
        if self.labels:
            types = TagSet.of(self.labels).types
        spellings = [tag_set.spelling for tag_set in tag_sets if tag_set.spelling]
        return replace(
            self,
            labels=scheme_labels(types, self.scheme),
            spelling=tuple(max(spellings, key=lambda spelling: spelling.has_types, default=TagSpelling())),
            unit=choose_unit(passages),
            writes_spans=has_spans,
        )

    def fit_for_scoring(self, examples: Sequence[Passage]) -> Task:
        return self.fit(examples)

    def names_file_tags(self, path: Path, options: ReadOptions) -> bool:
        # If the model's outputs are only numbered, the names are for them.
        if all(map(_UNNAMED_LABEL.fullmatch, self.labels)) and len(self.labels) == len(options.labels):
            return False
        return passage_reading.has_integer_tags(self._tagged_file(path, options, ReadingContext()))

    # Files of predictions.

    @property
    def predictions_suffix(self) -> str:
        return ".jsonl" if self.writes_spans else ".conll"

    @property
    def empty_answer(self) -> Answer:
        return {"entities": []}

    @property
    def input_columns(self) -> Sequence[str]:
        return [self.text]

    def input_cells(self, example: Passage) -> Sequence[str]:
        return [example.words.text]

    def for_output(self, suffix: str) -> "Tag | None":
        """Returns the task that writes CoNLL columns, or None. JSON Lines is written with the user's columns."""
        if suffix == ".conll":
            return replace(self, writes_spans=False)
        return None

    def input_rows(self, path: Path, options: ReadOptions) -> Iterator[Row]:
        file = self._tagged_file(path, options, ReadingContext())
        return passage_reading.read_input_rows(file, options, self.labels, with_lines=self.writes_spans)

    def answers_by_row(
        self, paths: Sequence[Path], options: ReadOptions, answered: Iterable[tuple[Any, Answer]]
    ) -> Iterator[tuple[Any, Answer]] | None:
        """Streams each row with its word's tag, if the inputs are tables with a word on each row."""
        files = [self._tagged_file(path, options, ReadingContext()) for path in paths]
        if not all(passage_reading.has_word_rows(file, self.labels) for file in files):
            return None
        tags_by_sentence = (
            predicted_tags(sentence, answer, self.vocabulary.output_spelling(sentence))
            for sentence, answer in answered
            if not isinstance(sentence, EmptyInput)
        )
        return tag_word_rows(files, chain.from_iterable(tags_by_sentence))

    def format_predictions(self, answered: Iterable[tuple[Passage, Answer]]) -> Iterator[str]:
        for example, answer in answered:
            if self.writes_spans:
                yield span_line(example, answer)
            else:
                yield from conll_lines(example, answer, self.vocabulary.output_spelling(example), self.unit)

    def read_predictions(self, path: Path, examples: Sequence[Passage], options: ReadOptions) -> list[Answer]:
        file = TaggedFile(path, TableOptions(), ReadingContext(), self.text)
        predicted = read_predicted_entities(file, examples, options, self.vocabulary.marks_entities)
        answers = []
        for example, entities in zip(examples, predicted, strict=True):
            answers.append({"entities": [entity_record(example.words.text, entity) for entity in entities]})
        return answers

    def write_error_report(self, folder: Path, examples: Sequence[Passage], answers: Sequence[Answer]) -> None:
        """Writes the worst errors and the confusions, and the predictions in the data's format if that is another."""
        answered = list(zip(examples, answers, strict=True))
        like_data = replace(self, writes_spans=any(example.is_raw for example in examples))
        if like_data.writes_spans != self.writes_spans:
            write_text(folder / f"predictions{like_data.predictions_suffix}", like_data.format_predictions(answered))
        compared = (
            (example, set(self.vocabulary.true_entities(example)), set(answer_entities(answer)))
            for example, answer in answered
        )
        write_tagging_report(folder, compared)

    # Other models' heads.

    @property
    def tagging(self) -> Tagging:
        return Tagging(self.crf, self.scheme)

    @property
    def output_labels(self) -> tuple[str, ...]:
        return self.labels

    @property
    def transformers_head(self) -> TransformersHead | None:
        if self.crf:
            return None
        return TransformersHead("token_classification", self.labels)

    @property
    def steps_not_exported(self) -> list[str]:
        if self.constrained and is_chunked(self.labels):
            return ["legal transitions"]
        return []

    def with_head_of(self, trained: Task) -> Task | None:
        if not isinstance(trained, Tag):
            return None
        if not self.labels:
            return replace(trained, name=self.name)
        if self.tagging != trained.tagging:
            return None
        for labels in (trained.labels, trained.vocabulary.standard_labels):
            if sorted(labels) == sorted(self.labels):
                return replace(self, labels=labels)
        return None

    def shared_labels(self, trained: Task) -> dict[int, int]:
        if not isinstance(trained, Tag):
            return {}
        return same_labels(self.labels, trained.vocabulary.standard_labels) | same_labels(self.labels, trained.labels)

    @property
    def _expects_entities(self) -> bool:
        return self.name == "ner"

    def _tagged_file(self, path: Path, options: ReadOptions, reading: ReadingContext) -> TaggedFile:
        text = options.text or self.text
        return TaggedFile(path, options, reading, text, bool(options.text), options.label or self.label)
