"""Cuts a tokenized corpus into the rows of a transformer's pretraining batches.

A row is one fixed-length sequence of a batch. It holds one segment, `[CLS] text [SEP]`, for each document that it
touches, and tokens attend only within their segment. A row is a pure function of the seed and the row's number, so a
resumed run, or one of several hosts, can make any row without making those before it.

The corpus is treated as if each document were preceded by a gap as wide as its special tokens, and is then cut into
windows of equal width. So each window fits one row however many documents it touches, and an epoch holds every token
once. An objective, such as `lmjax/pretraining/objectives/masked_lm.py`, turns the rows into inputs and labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lmjax.common import randomness
from lmjax.common.arrays import Inputs
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.tokenizers.special_tokens import SpecialTokenIds, Template
from lmjax.tokenizers.tokenizer import CASE_FACTOR

_NO_PAIR = -1
_SENTENCE_SEARCH_TOKENS = 64


class Rows(NamedTuple):
    """A batch of unmasked text. Every array is `[row, token]`."""

    inputs: Inputs
    """The token ids, each token's segment number (0 for padding), its position, its token type and its letter case."""
    word_starts: np.ndarray
    """Whether a token begins a word."""
    pair_labels: np.ndarray
    """At the [CLS] of a pair of texts, 0 if the second text follows the first and 1 if not. Elsewhere it is -1."""
    document_ends: np.ndarray
    """Whether a token is the last of a segment that ends its document."""


class _Spans(NamedTuple):
    """One run of the corpus's tokens for each segment of a batch."""

    start: np.ndarray
    length: np.ndarray


class _Segments(NamedTuple):
    """The segments of a batch, row by row: the row that each lies in, and the document and tokens that it covers."""

    row: np.ndarray
    document: np.ndarray
    spans: _Spans


@dataclass(frozen=True)
class RowSampler:
    """Makes shuffled rows of `length` tokens from a corpus, epoch after epoch."""

    stream: TokenStream
    specials: SpecialTokenIds
    """The ids of [CLS], [SEP] and [PAD]."""
    length: int
    seed: int
    pairs: Literal["next", "order"] | None = None
    """Splits each segment into two texts, for BERT's next sentence prediction or ALBERT's sentence order prediction."""
    template: Template = Template()  # noqa: RUF009
    """How many special tokens stand before, between and after a segment's texts."""
    cases: bool = False
    """Whether the inputs include each token's letter case."""

    def __len__(self) -> int:
        """Counts the rows of one epoch."""
        return -(-self._length_with_gaps // self._window_width)

    def rows(self, row_numbers: np.ndarray) -> Rows:
        """Returns the rows with these numbers, which keep growing from one epoch to the next."""
        segments = self._find_segments(row_numbers)
        if self.pairs:
            keys = randomness.bits(self.seed, "span", row_numbers[segments.row], segments.spans.start)
            texts, pair_labels = self._make_pairs(segments, keys)
        else:
            texts = [segments.spans]
            pair_labels = np.full(len(segments.row), _NO_PAIR)
        return self._write_rows(len(row_numbers), segments, texts, pair_labels)

    @property
    def _gap(self) -> int:
        """The number of special tokens in a segment."""
        return self.template.num_special_tokens(bool(self.pairs))

    @property
    def _window_width(self) -> int:
        return self.length - self._gap

    @property
    def _length_with_gaps(self) -> int:
        return len(self.stream) + self._gap * (len(self.stream.documents) - 1)

    def _window_starts(self, row_numbers: np.ndarray) -> np.ndarray:
        """Returns where each row's window begins, counting the gaps. Each epoch shuffles and shifts the windows."""
        epoch, index_in_epoch = np.divmod(row_numbers, len(self))
        epoch_keys = randomness.bits(self.seed, "epoch", epoch)
        spare_tokens = len(self) * self._window_width - self._length_with_gaps
        shift = (randomness.uniform(epoch_keys) * (spare_tokens + 1)).astype(int)
        window = randomness.permute_indices(index_in_epoch, len(self), epoch_keys)
        return window * self._window_width - shift

    def _find_segments(self, row_numbers: np.ndarray) -> _Segments:
        """Splits each row's window where a document ends."""
        window_starts = self._window_starts(row_numbers)
        window_bounds = np.stack([window_starts, window_starts + self._window_width - 1])
        first_document, last_document = self._document_at(window_bounds, self._gap)
        row, index_in_row = _enumerate_runs(last_document - first_document + 1)
        document = first_document[row] + index_in_row

        start_without_gaps = window_starts[row] - self._gap * document
        start = np.maximum(start_without_gaps, self.stream.documents[document])
        end = np.minimum(start_without_gaps + self._window_width, self.stream.document_ends(document))
        has_tokens = end > start
        spans = _Spans(start[has_tokens], (end - start)[has_tokens])
        return _Segments(row[has_tokens], document[has_tokens], spans)

    def _document_at(self, positions: np.ndarray, gap: int) -> np.ndarray:
        """Returns the document at each position of a corpus that has `gap` positions between its documents."""
        # `np.searchsorted` would need the gaps added to the whole memory-mapped index. This search reads few pages.
        document_starts = self.stream.documents
        document = np.zeros_like(positions)
        for bit in reversed(range(len(document_starts).bit_length())):
            candidate = np.minimum(document + (1 << bit), len(document_starts) - 1)
            document = np.where(document_starts[candidate] + gap * candidate <= positions, candidate, document)
        return document

    def _make_pairs(self, segments: _Segments, keys: np.ndarray) -> tuple[list[_Spans], np.ndarray]:
        """Splits each segment in two, and corrupts half of the pairs. Returns the two texts and the pairs' labels."""
        spans = segments.spans
        first = _Spans(spans.start, self._first_text_lengths(spans, keys))
        second = _Spans(spans.start + first.length, spans.length - first.length)
        if self.pairs == "order":
            corrupted = [second, first]
        else:
            corrupted = [first, self._random_spans(segments.document, second.length, keys)]

        is_pair = second.length > 0  # A segment of one token cannot be split.
        is_corrupted = is_pair & (randomness.uniform(keys, "swap") < 0.5)
        texts = np.where(is_corrupted, np.array(corrupted), np.array([first, second]))
        return [_Spans(*text) for text in texts], np.where(is_pair, is_corrupted, _NO_PAIR)

    def _first_text_lengths(self, spans: _Spans, keys: np.ndarray) -> np.ndarray:
        """Chooses where to split each span: at a random sentence, failing that a word, and failing that a token."""
        lengths = np.arange(1, self.length)
        scores = self._boundary_strength(spans.start[:, None] + lengths)
        scores = scores + randomness.uniform(keys[:, None], "cut", lengths)  # The noise only breaks ties.
        scores = np.where(lengths < spans.length[:, None], scores, -1)
        return lengths[scores.argmax(axis=1)]

    def _random_spans(self, documents: np.ndarray, lengths: np.ndarray, keys: np.ndarray) -> _Spans:
        """Draws spans from outside the given documents, if the corpus has more than one."""
        stream = self.stream
        excluded_start = stream.documents[documents]
        excluded_length = stream.document_ends(documents) - excluded_start
        if len(stream.documents) == 1:
            excluded_length = np.zeros_like(excluded_length)
        position = (randomness.uniform(keys, "elsewhere") * (len(stream) - excluded_length)).astype(int)
        position = np.where(position >= excluded_start, position + excluded_length, position)

        document = self._document_at(position, gap=0)
        document_end = stream.document_ends(document)
        # A true second text begins with a sentence, so a random one must too, or the label would be easy to guess.
        latest_start = np.minimum(position, document_end - lengths)
        candidates = latest_start[:, None] - np.arange(_SENTENCE_SEARCH_TOKENS)
        candidates = np.maximum(candidates, stream.documents[document][:, None])
        start = candidates[np.arange(len(candidates)), self._boundary_strength(candidates).argmax(axis=1)]
        return _Spans(start, np.minimum(lengths, document_end - start))

    def _boundary_strength(self, positions: np.ndarray) -> np.ndarray:
        """Returns 2 where a sentence begins, 1 where only a word does, and 0 inside a word."""
        # `starts` packs two numbers: the remainder is the boundary's strength, and the quotient the letter case.
        return self.stream.starts.take(positions, mode="clip") % CASE_FACTOR

    def _write_rows(self, num_rows: int, segments: _Segments, texts: Sequence[_Spans], pair_labels: np.ndarray) -> Rows:
        """Writes each row's segments one after another. `texts` holds the segments' first texts, then any second."""
        rows = self._padding_rows(num_rows)
        inputs = rows.inputs
        opening, between, closing = self.template

        segment_lengths = np.full(len(segments.row), opening + closing - between)
        for text in texts:
            segment_lengths += np.where(text.length > 0, text.length + between, 0)
        first_segment_in_row = np.searchsorted(segments.row, segments.row)
        tokens_before = np.cumsum(segment_lengths) - segment_lengths
        first_column = tokens_before - tokens_before[first_segment_in_row]

        # Each segment is first filled with [SEP]. Its [CLS] and its texts are then written over that.
        segment, position = _enumerate_runs(segment_lengths)
        cells = (segments.row[segment], first_column[segment] + position)
        inputs.ids[cells] = self.specials.sep
        inputs.segments[cells] = 1 + segment - first_segment_in_row[segment]
        inputs.positions[cells] = position
        is_after_first_text = position >= opening + texts[0].length[segment] + between
        inputs.token_types[cells] = is_after_first_text & (pair_labels[segment] != _NO_PAIR)

        inputs.ids[segments.row, first_column] = self.specials.cls
        rows.pair_labels[segments.row, first_column] = pair_labels
        ends_document = segments.spans.start + segments.spans.length == self.stream.document_ends(segments.document)
        rows.document_ends[segments.row, first_column + segment_lengths - 1] = ends_document

        text_column = first_column + opening
        for text in texts:
            self._copy_tokens(rows, text, segments.row, text_column)
            text_column = text_column + text.length + between
        return rows

    def _padding_rows(self, num_rows: int) -> Rows:
        shape = (num_rows, self.length)
        inputs = Inputs(
            ids=np.full(shape, self.specials.pad, np.int32),
            segments=np.zeros(shape, np.int32),
            positions=np.zeros(shape, np.int32),
            token_types=np.zeros(shape, np.int32),
        )
        if self.cases:
            inputs = inputs._replace(cases=np.zeros(shape, np.uint8))
        return Rows(
            inputs,
            word_starts=np.ones(shape, bool),
            pair_labels=np.full(shape, _NO_PAIR, np.int32),
            document_ends=np.zeros(shape, bool),
        )

    def _copy_tokens(self, rows: Rows, spans: _Spans, row: np.ndarray, first_column: np.ndarray) -> None:
        """Copies each span of the corpus into its row, from its first column on."""
        span, offset = _enumerate_runs(spans.length)
        source = spans.start[span] + offset
        cells = (row[span], first_column[span] + offset)
        letter_case, boundary_strength = np.divmod(self.stream.starts[source], CASE_FACTOR)
        rows.inputs.ids[cells] = self.stream.ids[source]
        rows.word_starts[cells] = (boundary_strength > 0) | (offset == 0)
        if rows.inputs.cases is not None:
            rows.inputs.cases[cells] = letter_case


def _enumerate_runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each element's run and its offset in the run: lengths [2, 3] give [0, 0, 1, 1, 1] and [0, 1, 0, 1, 2]."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    run_starts = np.cumsum(lengths) - lengths
    return run, np.arange(len(run)) - run_starts[run]
