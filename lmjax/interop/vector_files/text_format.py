"""Parsing the text formats, in which each line is a word and its numbers. GloVe's has no header, and word2vec's has."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lmjax.common.errors import UserError, require
from lmjax.interop.vector_files.blocks import HEADER, VectorBlock, check_header, pluralize

logger = logging.getLogger(__name__)

_BLOCK_LINES = 256
_NUMBER = re.compile(r"[+-]?((\d++\.?\d*+|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.ASCII | re.IGNORECASE)

_Line = tuple[int, str]
"""A line's number and its text."""


class _Shape(NamedTuple):
    """What a file's first line says of its vectors."""

    num_vectors: int | None
    """None means that the file has no header."""
    width: int
    width_source: str
    """Words for error messages that say where the width comes from, such as "the header gives"."""


def read_text_blocks(path: Path, text_lines: Iterable[str]) -> Iterator[VectorBlock]:
    """Yields the entries of a file's lines. `path` is for error messages."""
    lines: Iterator[_Line] = ((number, line) for number, line in enumerate(text_lines, 1) if line.strip(" \t\n"))
    first_line = next(lines, None)
    if first_line is None:
        return
    shape = _read_shape(path, first_line)
    count = shape.num_vectors
    if count is None:
        lines = chain([first_line], lines)

    num_read = 0
    last_block = [first_line]
    while block := list(islice(lines, _BLOCK_LINES)):
        if count is not None and num_read + len(block) > count:
            line_number, _ = block[count - num_read]
            raise UserError(
                f"{path}, line {line_number}: the file goes on after the {pluralize(count, 'vector')} that its"
                " header gives. Correct the header."
            )
        yield _parse_block(path, block, shape)
        num_read += len(block)
        last_block = block
    if count is not None and num_read < count:
        line_number, _ = last_block[-1]
        raise UserError(
            f"{path}, line {line_number}: the file ends after {num_read:,} of the {pluralize(count, 'vector')} that"
            " its header gives. It is cut short, or the header is wrong. Download or write it again."
        )
    if num_read:
        _check_last_number(path, last_block, shape.width)


def _read_shape(path: Path, first_line: _Line) -> _Shape:
    line_number, line = first_line
    if header := re.fullmatch(HEADER + "\n?", line):
        count, width = map(int, header.groups())
        check_header(f"{path}, line {line_number}", count, width)
        return _Shape(count, width, "the header gives")
    _, numbers = _split_fields(line)
    require(
        numbers,
        f"{path}, line {line_number}: {line.strip()[:50]!r} is neither a word2vec header nor a word and its"
        " numbers. Give a word2vec or GloVe file, or a model's folder.",
    )
    return _Shape(None, len(numbers), f"line {line_number} has")


def _parse_block(path: Path, lines: Sequence[_Line], shape: _Shape) -> VectorBlock:
    """NumPy reads all the lines at once. They are examined singly only if one is faulty or has a space in its word."""
    line_numbers = [number for number, _ in lines]
    words = [line.partition(" ")[0].partition("\t")[0] for _, line in lines]
    number_texts = [line[len(word) :] for word, (_, line) in zip(words, lines, strict=True)]
    if all(map(str.strip, number_texts)):
        with suppress(ValueError):
            vectors = _parse_numbers(number_texts)
            if vectors.shape == (len(lines), shape.width):
                return VectorBlock(line_numbers, words, vectors)
    for index, (line_number, line) in enumerate(lines):
        if not _is_vector(number_texts[index], shape.width):
            words[index], number_texts[index] = _split_irregular_line(f"{path}, line {line_number}", line, shape)
    return VectorBlock(line_numbers, words, _parse_numbers(number_texts))


def _parse_numbers(texts: Sequence[str]) -> np.ndarray:
    return np.loadtxt(texts, np.float32, comments=None, ndmin=2)


def _is_vector(text: str, width: int) -> bool:
    with suppress(ValueError):
        return len(text.split()) == width and _parse_numbers([text]).size > 0
    return False


def _split_fields(line: str) -> tuple[list[str], list[str]]:
    """Splits a line's fields into those of its word, which are at least one, and the run of numbers at its end."""
    fields = re.findall(r"[^ \t\n]+", line)
    start = len(fields)
    while start > 1 and _NUMBER.fullmatch(fields[start - 1]):
        start -= 1
    return fields[:start], fields[start:]


def _split_irregular_line(where: str, line: str, shape: _Shape) -> tuple[str, str]:
    """Returns the word and the numbers of a line whose word holds spaces, or raises an error that names the fault.

    No number may follow a space in the word, since that cannot be told from a vector that is too long.
    """
    word_parts, numbers = _split_fields(line)
    if len(numbers) == shape.width and not any(map(_NUMBER.fullmatch, word_parts[1:])):
        return " ".join(word_parts), " ".join(numbers)
    word = word_parts[0][:60]
    num_values = len(word_parts) + len(numbers) - 1
    if not line.endswith("\n") and num_values <= shape.width:
        raise UserError(f"{where}: the file is cut short after {word!r}. Download or write it again.")
    require(num_values != shape.width, f"{where}: {word_parts[-1][:60]!r} is not a number. Mend or remove the line.")
    raise UserError(
        f"{where}: {word!r} is followed by {pluralize(num_values, 'value')}, and {shape.width_source} {shape.width}."
        " Correct the one that is wrong."
    )


def _check_last_number(path: Path, lines: Sequence[_Line], width: int) -> None:
    """Refuses a file that ends without a line break if its last number is shorter than any of the last 200.

    Only that tells a file that was cut inside its last number from one that was saved without a last line break.
    """
    line_number, last_line = lines[-1]
    if last_line[-1].isspace():
        return
    numbers = []
    num_lines = 1 + 200 // width
    for _, line in lines[-num_lines:]:
        numbers += line.split()[-width:]
    *other_lengths, last_length = (len(number.lstrip("+-")) for number in numbers)
    require(
        len(other_lengths) < 20 or last_length >= min(other_lengths),
        f"{path}, line {line_number}: the file seems cut short in its last number, {numbers[-1]}."
        " Download or write it again; or, if it is whole, end it with a line break.",
    )
    logger.warning(f"{path}, line {line_number}: no line break ends the file. Check that it is not cut short.")
