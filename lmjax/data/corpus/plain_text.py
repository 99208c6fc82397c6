"""Finds the paragraphs and documents of a plain text file, from the way that its lines are laid out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Literal, NamedTuple

MAX_PARAGRAPH_CHARACTERS = 20_000

_STRETCH_CHARACTERS = 200_000
_WIKITEXT_TITLE = re.compile(r"= [^=].* =|= [^=] =")
_SENTENCE_END = re.compile(r"""[.!?。！？]["'”’)\]]*$""")

Layout = Literal["wikitext", "hard_wrapped", "spaced_prose", "line_by_line"]
"""WikiText has "= Title =" lines between documents. Hard-wrapped text breaks paragraphs at a margin. Spaced prose
has a blank line after each paragraph. Line-by-line text has blank lines only between documents.
"""


class _Line(NamedTuple):
    text: str
    follows_blank: bool
    """Whether a blank line or the start of the file comes before it."""


def read_plain(numbered_lines: Iterable[tuple[int, str]], one_layout: bool) -> Iterator[tuple[int, str]]:
    """Streams (document number, paragraph) from the lines that hold text, each with its line number.

    The layout is detected for each stretch of the file, which may have been joined from several. With `one_layout`,
    the first stretch decides for all.
    """
    document = 0
    paragraph = ""
    for line, layout in _with_layouts(_note_blank_lines(numbered_lines), one_layout):
        fits = len(paragraph) + len(line.text) < MAX_PARAGRAPH_CHARACTERS
        if layout == "hard_wrapped" and not line.follows_blank and fits:
            paragraph += " " + line.text
            continue
        if paragraph:
            yield document, paragraph
        paragraph = line.text
        if (layout == "wikitext" and _is_title(line)) or (layout == "line_by_line" and line.follows_blank):
            document += 1
    if paragraph:
        yield document, paragraph


def _note_blank_lines(numbered_lines: Iterable[tuple[int, str]]) -> Iterator[_Line]:
    previous = -1
    for number, text in numbered_lines:
        yield _Line(text, number > previous + 1)
        previous = number


def _with_layouts(lines: Iterator[_Line], one_layout: bool) -> Iterator[tuple[_Line, Layout]]:
    """Streams each line with the layout of the stretch of the file that it is in."""
    stretch = _next_stretch(lines)
    layout = _detect_layout(stretch)
    if one_layout:
        yield from ((line, layout) for line in chain(stretch, lines))
        return
    while stretch:
        # A file's short last stretch is too little to judge by.
        if sum(len(line.text) for line in stretch) >= _STRETCH_CHARACTERS:
            layout = _detect_layout(stretch)
        yield from ((line, layout) for line in stretch)
        stretch = _next_stretch(lines)


def _next_stretch(lines: Iterator[_Line]) -> list[_Line]:
    stretch = []
    size = 0
    while size < _STRETCH_CHARACTERS and (line := next(lines, None)):
        stretch.append(line)
        size += len(line.text)
    return stretch


def _detect_layout(lines: Sequence[_Line]) -> Layout:
    if any(map(_is_title, lines)):
        return "wikitext"
    if _is_wrapped(lines):
        return "hard_wrapped"
    neighbours = pairwise([*lines, _Line("", follows_blank=True)])
    alone = sum(line.follows_blank and following.follows_blank for line, following in neighbours)
    if 2 * alone > len(lines):
        return "spaced_prose"
    return "line_by_line"


def _is_title(line: _Line) -> bool:
    return line.follows_blank and _WIKITEXT_TITLE.fullmatch(line.text) is not None


def _is_wrapped(lines: Sequence[_Line]) -> bool:
    """Returns whether most of the line breaks inside blocks fall in mid-sentence, near one right margin."""
    breaks = [(line.text, following.text) for line, following in pairwise(lines) if not following.follows_blank]
    if not breaks:
        return False
    margin = sorted(len(line.text) for line in lines)[len(lines) * 19 // 20]  # the 95th percentile
    if not 30 <= margin <= 132:
        return False
    # A break is forced if the next word would have come near the margin, and no sentence ends there.
    forced = sum(
        len(text) + 1 + len(following.split()[0]) > 0.85 * margin and not _SENTENCE_END.search(text)
        for text, following in breaks
    )
    return 2 * forced > len(breaks)
