"""Reads a tagger's examples, called passages, from CoNLL columns, a table of words, or texts with spans."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby, islice

from lmjax.common.arrays import batched
from lmjax.common.errors import UserError, require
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
from lmjax.data.formats.tagging.tagged_file import MissingTags, Sentence, TaggedFile
from lmjax.data.formats.tagging.tagged_table import word_rows
from lmjax.data.reading import EMPTY_TEXT, ReadingContext, SkipReason
from lmjax.data.tables.reader import Row
from lmjax.metrics.entities import to_tags
from lmjax.tasks.base.inputs import is_table, read_input_lines
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import EmptyInput
from lmjax.tasks.tagging.passages import Passage, entity_edges, raw_passage, to_word_entities
from lmjax.tokenizers.words import Words

_MAX_SENTENCES_IN_PASSAGE = 64  # Many files mark no documents, and would be one huge passage.
_SAMPLED_SENTENCES = 5000
_BLANK_WORDS = SkipReason("blank_words", "tags whose word is blank")


def read_labelled_passages(file: TaggedFile, options: ReadOptions, context: bool) -> list[Passage]:
    """Returns the file's passages. If it lacks the column of tags that the model names, the usual one is read.

    With `context`, a passage is several sentences of a document, and otherwise one sentence.
    """
    try:
        return _labelled_passages(file, options, context)
    except MissingTags:
        if options.label or not file.label:
            raise
        return _labelled_passages(replace(file, label=None), options, context)


def read_unlabelled_passages(
    file: TaggedFile, options: ReadOptions, context: bool, known_tags: Collection[str]
) -> Iterator[Passage | EmptyInput]:
    """Streams a passage for each sentence, row or line, or an `EmptyInput` where that holds no words.

    The model's `known_tags` help to tell a file of tagged words from one of raw texts.
    """
    file_format = detect_format(file, labelled=False, known_tags=known_tags)
    if _is_table_of_texts(file, file_format, options):
        yield from (raw_passage(text, where) for text, where in read_span_texts(file))
        return
    log_ambiguous_format(file, file_format)
    if file_format == "texts":
        rows = read_input_lines(file.path, [file.text], options)
        yield from (raw_passage(row.cells[0], row.where) for row in rows)
        return
    tag_set = _sampled_tag_set(file, file_format, options)
    as_written = read_split_sentences(file, file_format, labelled=False)
    sentences = (_without_blank_words(sentence, None, file.reading) for sentence in as_written)
    for group in _context_groups(sentences, context):
        document = None
        if len(group) > 1:
            document = Words.join(list(chain.from_iterable(sentence.words for sentence in group)))
        first_word = 0
        for sentence in group:
            if sentence.words:
                yield Passage.from_sentences([sentence], tag_set)._replace(document=document, first_word=first_word)
            else:
                yield EmptyInput(sentence.where)
            first_word += len(sentence.words)


def read_input_rows(
    file: TaggedFile, options: ReadOptions, known_tags: Collection[str], with_lines: bool
) -> Iterator[Row]:
    """Streams an input's rows with all their columns. `with_lines` makes each line of a text file a row too."""
    file_format = detect_format(file, labelled=False, known_tags=known_tags)
    if _is_table_of_texts(file, file_format, options) or file_format == "word_lists":
        yield from read_rows_with_all_columns(file)
    elif has_word_rows(file, known_tags):
        yield from word_rows(file)
    elif file_format == "word_table":
        yield from file.rows(file.names[:1], keep_empty=True, keep_all_columns=True)
    elif file_format == "texts" and with_lines and not file.path.is_fifo():
        for row in read_input_lines(file.path, [file.text], options):
            yield replace(row, all_columns=[("text", row.cells[0])])


def has_word_rows(file: TaggedFile, known_tags: Collection[str]) -> bool:
    """Returns whether an input is a table with a word on each row."""
    file_format = detect_format(file, labelled=False, known_tags=known_tags)
    return file_format == "word_table" and next(word_rows(file), None) is not None


def has_integer_tags(file: TaggedFile) -> bool:
    """Returns whether the file's first tags are all integers."""
    with suppress(UserError):  # The error is reported when the examples are read.
        file_format = detect_format(file, labelled=True)
        if file_format != "spans":
            sentences = islice(read_split_sentences(file, file_format, labelled=True), _SAMPLED_SENTENCES)
            return are_integers(_distinct_tags(sentences))
    return False


def are_integers(tags: Collection[str]) -> bool:
    """Returns whether there are tags, and all of them are written as integers."""
    return bool(tags) and all(tag.removeprefix("-").isdecimal() for tag in tags)


def _is_table_of_texts(file: TaggedFile, file_format: FormatName, options: ReadOptions) -> bool:
    return file_format == "spans" or (file_format == "texts" and is_table(file.path, options, [file.text]))


def _labelled_passages(file: TaggedFile, options: ReadOptions, context: bool) -> list[Passage]:
    reading = file.reading
    file_format = detect_format(file, labelled=True)
    if file_format == "spans":
        return _span_passages(list(read_spans(file, reading)), reading)
    sentences = list(read_split_sentences(file, file_format, labelled=True))
    if reading.uses_v1_rules:  # A run resumed from lmjax's first release takes the tags as they are written.
        tag_set = TagSet.standard_only(_distinct_tags(sentences))
    else:
        sentences = _with_named_tags(sentences, file, options)
        tag_set_with_blanks = TagSet.of(_distinct_tags(sentences))
        sentences = [_without_blank_words(sentence, tag_set_with_blanks, reading) for sentence in sentences]
        tag_set = TagSet.of([*tag_set_with_blanks.standard, *_distinct_tags(sentences)])
    for sentence in sentences:
        if not sentence.words:
            reading.record_skip(EMPTY_TEXT, sentence.where)
    with_words = (sentence for sentence in sentences if sentence.words)
    return [Passage.from_sentences(group, tag_set) for group in _context_groups(with_words, context)]


def _span_passages(rows: Sequence[SpannedText], reading: ReadingContext) -> list[Passage]:
    """Returns the texts with IOB2 tags on their words. A span that starts or ends inside a word splits the word."""
    types: set[str] = set()
    for row in rows:
        types.update(span.label for span in row.spans)
    possible_tags = ["O"]
    for entity_type in types:
        possible_tags += [f"B-{entity_type}", f"I-{entity_type}"]
    tag_set = TagSet.standard_only(possible_tags)

    passages = []
    for row in rows:
        entities = [(span.start, span.end, span.label) for span in row.spans]
        words = Words.split(row.text).cut_at(entity_edges(entities))
        num_words = len(words.spans)
        if num_words == 0:
            reading.record_skip(EMPTY_TEXT, row.where)
            continue
        tags = to_tags(to_word_entities(words, entities), num_words, "iob2")
        passages.append(Passage(words, (0, num_words), tuple(tags), row.where, tag_set, is_raw=True, row=row.row))
    return passages


def _context_groups(sentences: Iterable[Sentence], context: bool) -> Iterator[list[Sentence]]:
    """Groups the sentences that the model reads together: a document's with `context`, and else each alone."""
    group_size = _MAX_SENTENCES_IN_PASSAGE if context else 1
    for _, document in groupby(sentences, lambda sentence: sentence.document):
        yield from batched(document, group_size)


def _distinct_tags(sentences: Iterable[Sentence]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(sentence.tags or () for sentence in sentences)))


def _with_named_tags(sentences: list[Sentence], file: TaggedFile, options: ReadOptions) -> list[Sentence]:
    """Replaces integer tags by the names that `labels` or a Parquet file's schema gives them."""
    if not are_integers(_distinct_tags(sentences)):
        return sentences
    names = stored_tag_names(file)
    if options.labels and set(options.labels) != set(names):
        names = options.labels
    if not names or are_integers(names):
        return sentences
    name_by_number = {str(number): name for number, name in enumerate(names)}
    named = []
    for sentence in sentences:
        unknown = next((tag for tag in sentence.tags or () if tag not in name_by_number), None)
        require(
            unknown is None,
            f"{sentence.where}: the tag {unknown} has no name, since {len(names)} names stand for 0 to "
            f"{len(names) - 1}. Give all of them, in order, with `labels`.",
        )
        named.append(sentence._replace(tags=tuple(name_by_number[tag] for tag in sentence.tags or ())))
    return named


def _sampled_tag_set(file: TaggedFile, file_format: FormatName, options: ReadOptions) -> TagSet | None:
    """Returns the set of tags in the first sentences of a file that is given to `predict`, if it has any."""
    file = replace(file, reading=ReadingContext())  # What this extra pass skips is not reported.
    with suppress(UserError):
        sentences = list(islice(read_split_sentences(file, file_format, labelled=True), _SAMPLED_SENTENCES))
        return TagSet.of(_distinct_tags(_with_named_tags(sentences, file, options)))
    return None


def _without_blank_words(sentence: Sentence, tag_set: TagSet | None, reading: ReadingContext) -> Sentence:
    """Leaves out a sentence's blank words. An entity that starts or ends at one keeps its other words."""
    kept = []
    for index, word in enumerate(sentence.words):
        if word.strip(" \t\r\n"):
            kept.append(index)
        else:
            reading.record_skip(_BLANK_WORDS, f"{sentence.where}, word {index + 1}")
    if len(kept) == len(sentence.words):
        return sentence
    words = tuple(sentence.words[index] for index in kept)
    if not (sentence.tags and tag_set):
        return sentence._replace(words=words)

    tags = [sentence.tags[index] for index in kept]
    if tag_set.has_only_roles:
        entities = []
        for start, end, entity_type in tag_set.entities(sentence.tags):
            new_start = bisect_left(kept, start)
            new_end = bisect_left(kept, end)
            if new_start < new_end:
                entities.append((new_start, new_end, entity_type))
        if entities != tag_set.entities(tags):
            tags = (tag_set.spelling or TagSpelling()).write(entities, len(words))
    return sentence._replace(words=words, tags=tuple(tags))
