"""Reads and writes text files. Readers get the text without a byte-order mark, and with "\\n" for every line ending."""

import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from lmjax.common.errors import UserError
from lmjax.data.files import File, create_file
from lmjax.data.text_encoding import ENCODING_FIELDS, binary_file_error, decode_file, is_binary
from lmjax.io import limits


def read_lines(path: File, encoding: str | None = None, stray_cr_is_space: bool = False) -> Iterator[str]:
    """Streams a file's lines. LF, CRLF and CR all become "\\n", and the last line may have no ending.

    With `stray_cr_is_space`, a lone CR ends no line in a file that has LF, so that lines count as `wc -l` counts them.
    """
    max_length = limits.current().line
    line_number = 1
    unfinished: list[str] = []  # the parts of a line that earlier blocks began
    for block in read_text_blocks(path, encoding, stray_cr_is_space):
        parts = block.split("\n")
        unfinished_length = sum(map(len, unfinished))
        if unfinished_length + len(block) > max_length:
            _check_line_lengths(parts, unfinished_length, path, line_number)
        *lines, rest = parts
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished.clear()
            line_number += len(lines)
            yield from (line + "\n" for line in lines)
        unfinished.append(rest)
    if last_line := "".join(unfinished):
        yield last_line


def read_whole_text(path: File, encoding: str | None = None) -> str:
    """Returns all of a file's text, which must not be longer than the limit on one line."""
    blocks = []
    length = 0
    for block in read_text_blocks(path, encoding):
        blocks.append(block)
        length += len(block)
        limits.check("line", length, path, "the length of a file that is read whole")
    return "".join(blocks)


def read_text_blocks(path: File, encoding: str | None = None, stray_cr_is_space: bool = False) -> Iterator[str]:
    """Streams a file's text in blocks of bounded size. Without an `encoding`, it is detected."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line_number = 1
    try:
        for index, text in enumerate(decode_file(path, encoding)):
            if index == 0:
                text = text.removeprefix("\ufeff")
                if is_binary(text.encode(errors="ignore")):
                    raise binary_file_error(path)
                if stray_cr_is_space and "\n" in text:
                    newlines = io.IncrementalNewlineDecoder(None, translate=False)
            block = newlines.decode(text)
            if stray_cr_is_space:
                block = block.replace("\r\n", "\n").replace("\r", " ")
            line_number += block.count("\n")
            yield block
    except UnicodeDecodeError as error:
        text_before = error.object[: error.start].decode(error.encoding, "ignore")
        line_number += newlines.decode(text_before, final=True).count("\n")
        raise UserError(
            f"{path}, line {line_number}: byte 0x{error.object[error.start]:02x} does not fit the text's encoding "
            f"({error.reason}). Repair the line, or give the encoding ({ENCODING_FIELDS})."
        ) from error
    except UnicodeError as error:
        raise UserError(f"{path}: {error}. Give another encoding ({ENCODING_FIELDS}).") from error
    yield newlines.decode("", final=True)


def peek_text(path: Path, encoding: str | None) -> str:
    """Returns a file's first block of text, for recognising its format.

    The result is empty for a pipe, whose start can be read only once. It is also empty for a file that is not text,
    which the format's reader will report.
    """
    if path.is_fifo():
        return ""
    try:
        return next(read_text_blocks(path, encoding), "")
    except UserError:
        return ""


def write_text_parts(path: Path, parts: Iterable[str]) -> None:
    """Writes the strings to a new file as UTF-8, compressed if the name ends in .gz, .bz2 or .xz."""
    with create_file(path) as file:
        write_utf8(file, parts)


def write_utf8(file: IO[bytes], parts: Iterable[str]) -> None:
    """Writes the strings as UTF-8. A lone surrogate, which UTF-8 cannot hold, is written as a backslash escape."""
    for part in parts:
        file.write(part.encode(errors="backslashreplace"))


def _check_line_lengths(parts: Sequence[str], unfinished_length: int, path: File, first_line_number: int) -> None:
    """Refuses a line beyond the limit. The first part continues a line that has `unfinished_length` characters."""
    lengths = [len(part) for part in parts]
    lengths[0] += unfinished_length
    for line_number, length in enumerate(lengths, first_line_number):
        limits.check("line", length, f"{path}, line {line_number}", "its length")
