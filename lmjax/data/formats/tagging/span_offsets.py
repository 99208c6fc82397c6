"""Turns the offsets that annotation tools write into indices of Python's strings.

A tool that runs in a browser may count an emoji as two characters, as UTF-16 does, and CRLF as one. A span's own
text shows how it was counted. Without that, a file is counted in the way that puts its spans on the edges of words.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmjax.common.errors import UserError
from lmjax.tokenizers.words import Words

logger = logging.getLogger(__name__)

_WIDE = re.compile("[\U00010000-\U0010ffff]")
_BLANKS = re.compile(r"\s|\\[nrt]")  # Label Studio writes a line break in a span's text as a backslash and an n.


class EntitySpan(NamedTuple):
    """An entity as a file gives it."""

    start: int
    end: int
    label: str
    text: str | None = None


class SpannedText(NamedTuple):
    """A text and the entities in it."""

    text: str
    spans: list[EntitySpan]
    row: int
    """Its place among the file's rows, from 0."""
    where: str


class _Counting(NamedTuple):
    """A way to count characters."""

    wide: int = 1
    """What a character beyond U+FFFF counts for."""
    special: str = ""
    """A pattern of other characters that do not count for one."""
    special_width: int = 1

    def positions(self, text: str) -> np.ndarray:
        """The offset of each character, and then that of the text's end."""
        widths = np.ones(len(text), int)
        widths[[match.start() for match in _WIDE.finditer(text)]] = self.wide
        if self.special:
            widths[[match.start() for match in re.finditer(self.special, text)]] = self.special_width
        return np.concatenate([[0], np.cumsum(widths)])


def with_exact_offsets(rows: Sequence[SpannedText], is_table: bool, from_browser: bool) -> list[SpannedText]:
    """Gives the rows with spans that slice their texts and have no outer white space.

    A span that cannot fit is refused. `is_table` says that the file is not JSON. `from_browser` says that its tool is
    known to count an emoji as two characters, so that this way of counting is tried first.
    """
    # Each rule is a pattern and the width of what it matches: every character counts, or the CR of CRLF does not.
    line_break_rules = [("", 1), (r"\r(?=\n)", 0)]
    if is_table:  # The CRLF in its cells is read as LF.
        line_break_rules.append((r"\n", 2))
    emoji_widths = (2, 1) if from_browser else (1, 2)
    countings = [_Counting(emoji_width, *rule) for rule in line_break_rules for emoji_width in emoji_widths]

    doubtful = [row for row in rows if _depends_on_counting(row.text) and any(x.text is None for x in row.spans)]
    best = _best_counting(doubtful, countings, from_browser)
    countings.sort(key=lambda counting: counting != best)
    return [row._replace(spans=_exact_spans(row, countings)) for row in rows]


def _depends_on_counting(text: str) -> bool:
    return "\n" in text or bool(_WIDE.search(text))


def _best_counting(rows: Sequence[SpannedText], countings: Sequence[_Counting], from_browser: bool) -> _Counting:
    """Chooses the first way to count, unless another puts more span ends, and nearly all, on word boundaries."""
    on_edges: Counter[_Counting] = Counter()
    for row in rows:
        starts, ends = map(set, Words.split_finely(row.text).spans.T.tolist())
        for counting in countings:
            positions = counting.positions(row.text)
            found = [_convert(span, row.text, positions) for span in row.spans]
            on_edges[counting] += sum((span.start in starts) + (span.end in ends) for span in found if span)

    usual, other_width = countings[:2]
    best = max(countings, key=on_edges.__getitem__)
    if on_edges[best] < 0.8 * sum(2 * len(row.spans) for row in rows):
        best = usual
    affected = next((row for row in rows if _WIDE.search(row.text, 0, max(span.end for span in row.spans))), None)
    if affected and best == usual and on_edges[usual] == on_edges[other_width] and not from_browser:
        logger.warning(
            f"{affected.where}: the offsets may count an emoji as one character or as two, and are read as counting"
            ' one. Give each span its "text" to settle that.'
        )
    return best


def _exact_spans(row: SpannedText, countings: Sequence[_Counting]) -> list[EntitySpan]:
    if not row.spans:
        return []
    if not _depends_on_counting(row.text):
        countings = countings[:1]
    all_positions = [counting.positions(row.text) for counting in countings]
    exact = []
    for span in row.spans:
        if span.text is None:
            readings = [_convert(span, row.text, all_positions[0])]
        else:
            readings = [_convert(span, row.text, positions) for positions in all_positions]
        found = next((reading for reading in readings if reading and _has_own_text(reading, row.text)), None)
        if found is None:
            raise UserError(_misfit_message(row, span))
        exact.append(found)
    return exact


def _convert(span: EntitySpan, text: str, positions: np.ndarray) -> EntitySpan | None:
    """The span in Python's offsets and without outer white space, or None if it lies outside the text."""
    if not 0 <= span.start <= span.end <= int(positions[-1]):
        return None
    start = int(np.searchsorted(positions, span.start, side="right")) - 1
    end = int(np.searchsorted(positions, span.end, side="left"))
    covered = text[start:end]
    start += len(covered) - len(covered.lstrip())
    return span._replace(start=start, end=start + len(covered.strip()))


def _has_own_text(span: EntitySpan, text: str) -> bool:
    """Whether the span covers the text that the file gives for it, if it gives any. White space is ignored."""
    return span.text is None or _BLANKS.sub("", span.text) == _BLANKS.sub("", text[span.start : span.end])


def _misfit_message(row: SpannedText, span: EntitySpan) -> str:
    named = f"{row.where}: the span from {span.start} to {span.end}"
    remedy = "Offsets count characters from 0, and the end is the character after the last. Correct them."
    if 0 <= span.start <= span.end <= len(row.text):
        return f"{named} covers {row.text[span.start : span.end]!r:.60}, but its text is {span.text!r:.60}. {remedy}"
    return f"{named} does not fit a text of {len(row.text)} characters. {remedy}"
