"""A tagger's examples, and how they are read from a file of any format."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, groupby, islice, pairwise
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats.tagging.conll import Sentence
from lmjax.data.formats.tagging.entity_spans import read_rows_with_all_columns, read_span_texts, read_spans
from lmjax.data.formats.tagging.registry import (
    FormatName,
    detect_format,
    log_ambiguous_format,
    read_split_sentences,
    stored_tag_names,
)
from lmjax.data.formats.tagging.span_offsets import SpannedText
from lmjax.data.formats.tagging.tag_spelling import TagSet, TagSpelling
from lmjax.data.formats.tagging.tagged_file import MissingTags, TaggedFile
from lmjax.data.formats.tagging.tagged_table import word_rows
from lmjax.data.reading import EMPTY_TEXT, ReadingContext, SkipReason
from lmjax.data.tables.reader import Row
from lmjax.metrics.entities import Entity, to_tags
from lmjax.tasks.base.inputs import is_table, read_input_lines
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import EmptyInput
from lmjax.tokenizers.words import Words

_MOST_SENTENCES = 64  # in one passage, since many files mark no documents
_SAMPLED_SENTENCES = 5000
_BLANK_WORDS = SkipReason("blank_words", "tags whose word is blank")


class Passage(NamedTuple):
    """One example of a tagger: a sentence, a raw text or, with `context`, several sentences of a document."""

    words: Words
    borders: tuple[int, ...]
    """The word at which each sentence starts, and then the number of words."""
    tags: tuple[str, ...] | None = None
    """Each word's true tag, as the file spells it."""
    where: str = ""
    tag_set: TagSet | None = None
    """What the file's tags mean. An unlabelled passage may have it too, for the spelling of its predictions."""
    is_raw: bool = False
    """Whether the file gives an unsplit text. The model splits it anew, since `words` are cut at the true spans."""
    row: int | None = None
    """In a file of spans, its place among the rows, of which some may be left out."""
    document: Words | None = None
    """The words that the model reads around an unlabelled sentence, with the sentence's own among them."""
    first_word: int = 0
    """Where the sentence starts in `document`."""

    @classmethod
    def of(cls, sentences: Sequence[Sentence], tag_set: TagSet | None = None) -> "Passage":
        words = Words.join([word for sentence in sentences for word in sentence.words])
        borders = (0, *accumulate(len(sentence.words) for sentence in sentences))
        tags = tuple(tag for sentence in sentences for tag in sentence.tags or ())
        return cls(words, borders, tags or None, sentences[0].where, tag_set)

    @property
    def sentence_count(self) -> int:
        return len(self.borders) - 1

    def word_entities(self) -> list[Entity]:
        """The true entities, as runs of words."""
        if not (self.tags and self.tag_set):
            return []
        return [
            (start + first, start + after, kind)
            for start, end in pairwise(self.borders)
            for first, after, kind in self.tag_set.entities(self.tags[start:end])
        ]

    def character_entities(self) -> list[Entity]:
        """The true entities, as runs of characters."""
        spans = self.words.spans
        return [(int(spans[first, 0]), int(spans[after - 1, 1]), kind) for first, after, kind in self.word_entities()]


def raw_passage(text: str, where: str = "", tag_set: TagSet | None = None) -> Passage | EmptyInput:
    """Makes an unlabelled passage of a text, or a `Blank` if the text has no words."""
    words = Words.split(text)
    if not len(words.spans):
        return EmptyInput(where)
    return Passage(words, (0, len(words.spans)), where=where, tag_set=tag_set, is_raw=True)


def read_labelled(file: TaggedFile, options: ReadOptions, context: bool) -> Iterator[Passage]:
    """Reads the file's passages. If it lacks the column of tags that the model names, the usual one is read."""
    try:
        return iter(_labelled_passages(file, options, context))
    except MissingTags:
        if options.label or not file.label:
            raise
        return iter(_labelled_passages(replace(file, label=None), options, context))


def read_unlabelled(
    file: TaggedFile, options: ReadOptions, context: bool, known_tags: Collection[str]
) -> Iterator[Passage | EmptyInput]:
    """Streams a passage for each sentence, row or line, or a `Blank` where that holds no words."""
    form = detect_format(file, labelled=False, known_tags=known_tags)
    if _is_table_of_texts(file, form, options):
        yield from (raw_passage(text, where) for text, where in read_span_texts(file))
        return
    log_ambiguous_format(file, form)
    if form == "texts":
        rows = read_input_lines(file.path, [file.text], options)
        yield from (raw_passage(row.cells[0], row.where) for row in rows)
        return
    tag_set = _sampled_tag_set(file, form, options)
    as_written = read_split_sentences(file, form, labelled=False)
    sentences = (_without_blank_words(sentence, None, file.reading) for sentence in as_written)
    for run in _context_groups(sentences, context):
        document = Words.join([word for sentence in run for word in sentence.words]) if len(run) > 1 else None
        first_word = 0
        for sentence in run:
            if sentence.words:
                yield Passage.of([sentence], tag_set)._replace(document=document, first_word=first_word)
            else:
                yield EmptyInput(sentence.where)
            first_word += len(sentence.words)


def whole_rows(file: TaggedFile, options: ReadOptions, known_tags: Collection[str], with_lines: bool) -> Iterator[Row]:
    """The rows of an input with all their columns. `with_lines` makes each line of a text file a row with its text."""
    form = detect_format(file, labelled=False, known_tags=known_tags)
    if _is_table_of_texts(file, form, options) or form == "word_lists":
        yield from read_rows_with_all_columns(file)
    elif has_word_rows(file, known_tags):
        yield from word_rows(file)
    elif form == "word_table":
        yield from file.rows(file.names[:1], keep_empty=True, keep_all_columns=True)
    elif form == "texts" and with_lines and not file.path.is_fifo():
        for row in read_input_lines(file.path, [file.text], options):
            yield replace(row, all_columns=[("text", row.cells[0])])


def has_word_rows(file: TaggedFile, known_tags: Collection[str]) -> bool:
    """Whether an input is a table with a word on each row."""
    form = detect_format(file, labelled=False, known_tags=known_tags)
    return form == "word_table" and next(word_rows(file), None) is not None


def has_integer_tags(file: TaggedFile) -> bool:
    """Whether the file's first tags are all integers."""
    with suppress(UserError):  # The reading proper reports it.
        form = detect_format(file, labelled=True)
        if form != "spans":
            sentences = islice(read_split_sentences(file, form, labelled=True), _SAMPLED_SENTENCES)
            return are_integers(_distinct_tags(sentences))
    return False


def are_integers(tags: Collection[str]) -> bool:
    return bool(tags) and all(tag.removeprefix("-").isdecimal() for tag in tags)


def _is_table_of_texts(file: TaggedFile, form: FormatName, options: ReadOptions) -> bool:
    return form == "spans" or (form == "texts" and is_table(file.path, options, [file.text]))


def _labelled_passages(file: TaggedFile, options: ReadOptions, context: bool) -> list[Passage]:
    reading = file.reading
    form = detect_format(file, labelled=True)
    if form == "spans":
        return _span_passages(list(read_spans(file, reading)), reading)
    sentences = list(read_split_sentences(file, form, labelled=True))
    if reading.uses_v1_rules:
        tag_set = TagSet.standard_only(_distinct_tags(sentences))
    else:
        sentences = _with_named_tags(sentences, file, options)
        with_blanks = TagSet.of(_distinct_tags(sentences))
        sentences = [_without_blank_words(sentence, with_blanks, reading) for sentence in sentences]
        tag_set = TagSet.of([*with_blanks.standard, *_distinct_tags(sentences)])
    for sentence in sentences:
        if not sentence.words:
            reading.record_skip(EMPTY_TEXT, sentence.where)
    filled = (sentence for sentence in sentences if sentence.words)
    return [Passage.of(run, tag_set) for run in _context_groups(filled, context)]


def _span_passages(rows: Sequence[SpannedText], reading: ReadingContext) -> list[Passage]:
    """The texts with IOB2 tags on their words. A span that cuts a word splits the word."""
    types = {span.label for row in rows for span in row.spans}
    tag_set = TagSet.standard_only(["O", *(f"{role}-{kind}" for kind in types for role in "BI")])
    passages = []
    for row in rows:
        words = Words.split(row.text).cut_at(offset for span in row.spans for offset in (span.start, span.end))
        count = len(words.spans)
        if not count:
            reading.record_skip(EMPTY_TEXT, row.where)
            continue
        tags = to_tags(word_runs(words, [(x.start, x.end, x.label) for x in row.spans]), count, "iob2")
        passages.append(Passage(words, (0, count), tuple(tags), row.where, tag_set, is_raw=True, row=row.row))
    return passages


def word_runs(words: Words, entities: Iterable[Entity]) -> list[Entity]:
    """Converts entities from character offsets to word indices. A word that two of them share goes to the first."""
    runs = []
    free = 0
    for start, end, kind in sorted(entities):
        first, after = words.covering(start, end)
        if max(first, free) < after:
            runs.append((max(first, free), after, kind))
            free = after
    return runs


def _context_groups(sentences: Iterable[Sentence], context: bool) -> Iterator[list[Sentence]]:
    """Groups the sentences that the model reads together: a document's with `context`, and else each alone."""
    for _, document in groupby(sentences, lambda sentence: sentence.document):
        while run := list(islice(document, _MOST_SENTENCES if context else 1)):
            yield run


def _distinct_tags(sentences: Iterable[Sentence]) -> list[str]:
    return list(dict.fromkeys(tag for sentence in sentences for tag in sentence.tags or ()))


def _with_named_tags(sentences: list[Sentence], file: TaggedFile, options: ReadOptions) -> list[Sentence]:
    """Replaces integer tags by the names that `labels` or a Parquet file's schema gives them."""
    found = _distinct_tags(sentences)
    if not are_integers(found):
        return sentences
    names = stored_tag_names(file)
    if options.labels and set(options.labels) != set(names):
        names = options.labels
    if not names or are_integers(names):
        return sentences
    by_number = {str(number): name for number, name in enumerate(names)}
    named = []
    for sentence in sentences:
        unknown = next((tag for tag in sentence.tags or () if tag not in by_number), None)
        require(
            unknown is None,
            f"{sentence.where}: the tag {unknown} has no name, since {len(names)} names stand for 0 to "
            f"{len(names) - 1}. Give all of them, in order, with `labels`.",
        )
        named.append(sentence._replace(tags=tuple(by_number[tag] for tag in sentence.tags or ())))
    return named


def _sampled_tag_set(file: TaggedFile, form: FormatName, options: ReadOptions) -> TagSet | None:
    """Gives the set of tags in the first sentences of a file that is given to `predict`, if it has any."""
    uncounted = replace(file, reading=ReadingContext())
    with suppress(UserError):
        sentences = list(islice(read_split_sentences(uncounted, form, labelled=True), _SAMPLED_SENTENCES))
        return TagSet.of(_distinct_tags(_with_named_tags(sentences, uncounted, options)))
    return None


def _without_blank_words(sentence: Sentence, tag_set: TagSet | None, reading: ReadingContext) -> Sentence:
    """Passes over the blank words. An entity that starts or ends at one keeps its other words."""
    is_filled = [bool(word.strip(" \t\r\n")) for word in sentence.words]
    kept = [index for index, filled in enumerate(is_filled) if filled]
    if len(kept) == len(sentence.words):
        return sentence
    for index in sorted(set(range(len(sentence.words))).difference(kept)):
        reading.record_skip(_BLANK_WORDS, f"{sentence.where}, word {index + 1}")
    words = tuple(sentence.words[index] for index in kept)
    if not (sentence.tags and tag_set):
        return sentence._replace(words=words)

    tags = [sentence.tags[index] for index in kept]
    if tag_set.has_only_roles:
        kept_before = list(accumulate(map(int, is_filled), initial=0))
        moved = [
            (kept_before[first], kept_before[after], kind) for first, after, kind in tag_set.entities(sentence.tags)
        ]
        entities = [entity for entity in moved if entity[0] < entity[1]]
        if entities != tag_set.entities(tags):
            tags = (tag_set.spelling or TagSpelling()).write(entities, len(words))
    return sentence._replace(words=words, tags=tuple(tags))
