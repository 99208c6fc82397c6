"""Turns the offsets that annotation tools write into indices of Python's strings.

A tool that runs in a browser may count an emoji as two characters, as UTF-16 does, and CRLF as one. A span's own
text shows how it was counted. Without that, a file is counted in the way that puts its spans on the edges of words.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from lmjax.common.errors import UserError
from lmjax.tokenizers.words import Words

logger = logging.getLogger(__name__)

_EMOJI = re.compile("[\U00010000-\U0010ffff]")  # These are all the characters that UTF-16 writes as two units.
_WHITE_SPACE = re.compile(r"\s|\\[nrt]")  # Label Studio writes a line break in a span's text as a backslash and an n.
_MIN_SHARE_ON_WORD_EDGES = 0.8


class EntitySpan(NamedTuple):
    """An entity as a file gives it: its character offsets, its type, and its text if the file repeats that."""

    start: int
    end: int
    label: str
    text: str | None = None


class SpannedText(NamedTuple):
    """A text and the entities in it."""

    text: str
    spans: list[EntitySpan]
    row: int
    """The text's index among the file's rows."""
    where: str


class _OffsetConvention(NamedTuple):
    """A way in which a tool counts characters."""

    emoji_width: int
    line_break: str
    """A pattern of the line-break characters that count as `line_break_width`. It is empty if all count as 1."""
    line_break_width: int

    def positions(self, text: str) -> np.ndarray:
        """Returns the tool's offset of each character, and then that of the text's end."""
        widths = np.ones(len(text), int)
        widths[[match.start() for match in _EMOJI.finditer(text)]] = self.emoji_width
        if self.line_break:
            widths[[match.start() for match in re.finditer(self.line_break, text)]] = self.line_break_width
        return np.concatenate([[0], np.cumsum(widths)])


def with_exact_offsets(rows: Sequence[SpannedText], is_table: bool, from_browser: bool) -> list[SpannedText]:
    """Returns the rows with spans that slice their texts and have no outer white space.

    A span that cannot fit is refused. `is_table` says that the file is not JSON. `from_browser` says that its tool is
    known to count an emoji as two characters, so that this convention is tried first.
    """
    conventions = _possible_conventions(is_table, from_browser)
    unclear_rows = [row for row in rows if _is_unclear(row)]
    best = _best_convention(unclear_rows, conventions, from_browser)
    best_first = [best, *(convention for convention in conventions if convention != best)]
    return [row._replace(spans=_exact_spans(row, best_first)) for row in rows]


def _possible_conventions(is_table: bool, from_browser: bool) -> list[_OffsetConvention]:
    """Returns the conventions, the likeliest first. The second differs from it only in an emoji's width."""
    # Either every character counts, or the CR of CRLF does not.
    line_break_rules = [("", 1), (r"\r(?=\n)", 0)]
    if is_table:  # The CRLF in a table's cells is read as LF.
        line_break_rules.append((r"\n", 2))
    emoji_widths = (2, 1) if from_browser else (1, 2)
    return [_OffsetConvention(emoji_width, *rule) for rule, emoji_width in product(line_break_rules, emoji_widths)]


def _depends_on_convention(text: str) -> bool:
    return "\n" in text or bool(_EMOJI.search(text))


def _is_unclear(row: SpannedText) -> bool:
    """Returns whether a row's offsets depend on the convention, and some span has no text to check them against."""
    return _depends_on_convention(row.text) and any(span.text is None for span in row.spans)


def _best_convention(
    rows: Sequence[SpannedText], conventions: Sequence[_OffsetConvention], from_browser: bool
) -> _OffsetConvention:
    """Returns the first convention, unless another puts more of the spans' ends, and nearly all, on words' edges."""
    ends_on_edges = _count_ends_on_word_edges(rows, conventions)
    default, with_other_emoji_width = conventions[:2]
    best = max(conventions, key=lambda convention: ends_on_edges[convention])
    num_ends = sum(2 * len(row.spans) for row in rows)
    if ends_on_edges[best] < _MIN_SHARE_ON_WORD_EDGES * num_ends:
        best = default

    is_guess = best == default and ends_on_edges[default] == ends_on_edges[with_other_emoji_width] and not from_browser
    affected_row = next(filter(_has_emoji_before_span_end, rows), None)
    if is_guess and affected_row:
        logger.warning(
            f"{affected_row.where}: the offsets may count an emoji as one character or as two, and are read as counting"
            ' one. Give each span its "text" to settle that.'
        )
    return best


def _count_ends_on_word_edges(
    rows: Sequence[SpannedText], conventions: Sequence[_OffsetConvention]
) -> Counter[_OffsetConvention]:
    counts: Counter[_OffsetConvention] = Counter()
    for row in rows:
        word_spans = Words.split_finely(row.text).spans
        word_starts = set(word_spans[:, 0].tolist())
        word_ends = set(word_spans[:, 1].tolist())
        for convention in conventions:
            positions = convention.positions(row.text)
            spans = [_convert_offsets(span, row.text, positions) for span in row.spans]
            counts[convention] += sum(span.start in word_starts for span in spans if span)
            counts[convention] += sum(span.end in word_ends for span in spans if span)
    return counts


def _has_emoji_before_span_end(row: SpannedText) -> bool:
    return bool(_EMOJI.search(row.text, 0, max(span.end for span in row.spans)))


def _exact_spans(row: SpannedText, conventions: Sequence[_OffsetConvention]) -> list[EntitySpan]:
    """Converts a row's spans by the first convention, or for a span with its own text, the first that matches it."""
    if not row.spans:
        return []
    if not _depends_on_convention(row.text):
        conventions = conventions[:1]
    all_positions = [convention.positions(row.text) for convention in conventions]
    return [_exact_span(span, row, all_positions) for span in row.spans]


def _exact_span(span: EntitySpan, row: SpannedText, all_positions: Sequence[np.ndarray]) -> EntitySpan:
    if span.text is None:
        all_positions = all_positions[:1]
    for positions in all_positions:
        converted = _convert_offsets(span, row.text, positions)
        if converted and _covers_its_text(converted, row.text):
            return converted
    raise UserError(_misfit_message(row, span))


def _convert_offsets(span: EntitySpan, text: str, positions: np.ndarray) -> EntitySpan | None:
    """Returns the span in Python's offsets and without outer white space, or None if it lies outside the text."""
    if not 0 <= span.start <= span.end <= int(positions[-1]):
        return None
    start = int(np.searchsorted(positions, span.start, side="right")) - 1
    end = int(np.searchsorted(positions, span.end, side="left"))
    covered = text[start:end]
    start += len(covered) - len(covered.lstrip())
    return span._replace(start=start, end=start + len(covered.strip()))


def _covers_its_text(span: EntitySpan, text: str) -> bool:
    """Returns whether the span covers the text that the file gives for it, if it gives any. White space is ignored."""
    if span.text is None:
        return True
    return _WHITE_SPACE.sub("", span.text) == _WHITE_SPACE.sub("", text[span.start : span.end])


def _misfit_message(row: SpannedText, span: EntitySpan) -> str:
    subject = f"{row.where}: the span from {span.start} to {span.end}"
    remedy = "Offsets count characters from 0, and the end is the character after the last. Correct them."
    if 0 <= span.start <= span.end <= len(row.text):
        return f"{subject} covers {row.text[span.start : span.end]!r:.60}, but its text is {span.text!r:.60}. {remedy}"
    return f"{subject} does not fit a text of {len(row.text)} characters. {remedy}"
