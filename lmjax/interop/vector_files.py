"""Word vectors in the files of word2vec (text and binary), fastText (`.vec`) and GloVe."""

import bz2
import gzip
import logging
import lzma
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from io import BufferedIOBase
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from lmjax.common.errors import UserError, require
from lmjax.data.files import open_binary
from lmjax.data.text_files import read_lines
from lmjax.io import limits
from lmjax.io.storage import atomic_write

logger = logging.getLogger(__name__)

VectorFormat = Literal["word2vec", "word2vec_binary", "glove"]

_BLOCK_LINES = 256
_BLOCK_BYTES = 1 << 20
_HEADER = r"[ \t]*(\d{1,30})[ \t]+(\d{1,30})[ \t\r]*"
_NUMBER = re.compile(r"[+-]?((\d++\.?\d*+|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.ASCII | re.IGNORECASE)
_UNWRITABLE = re.compile(r"[ \t\r\n\ud800-\udfff]")
_FOREIGN = {
    b"\xba\x16\x4f\x2f": "is a whole fastText model. Give the .vec file that comes with it",
    b"\x80": "is a pickle, as gensim's save() writes, and is not read. Write it with save_word2vec_format()",
    b"PK\x03\x04": "is a ZIP archive. Unpack it, and give one file of vectors",
}

_Line = tuple[int, str]


class _Block(NamedTuple):
    """Some entries, each with the line or byte at which it starts."""

    places: Sequence[int]
    words: Sequence[str]
    rows: np.ndarray


def read_vectors(path: Path, zero_rows: int = 0) -> tuple[list[str], np.ndarray]:
    """The words and their float32 matrix. It starts with `zero_rows` spare rows, which saves the caller a copy."""
    require(not path.is_fifo(), f"{path} is a pipe, but vectors are read more than once. Save them to a file first.")
    with open_binary(path) as file:
        head = file.read(1 << 16)
    for start, problem in _FOREIGN.items():
        require(not head.startswith(start), f"{path} {problem}.")
    header = re.match(_HEADER.encode() + b"\n", head)
    if header and not _is_text(head[header.end() :]):
        blocks = _binary_blocks(path, header.end(), int(header[1]), int(header[2]))
        return _collect(path, "byte", blocks, zero_rows)
    try:
        return _collect(path, "line", _text_blocks(path, read_lines(path)), zero_rows)
    except UserError as error:
        if not isinstance(error.__cause__, UnicodeDecodeError):
            raise
    # word2vec.c cuts a long word at a byte, which may lie inside a character.
    lines = (line.encode("latin-1").decode("utf-8-sig", "replace") for line in read_lines(path, "latin-1"))
    return _collect(path, "line", _text_blocks(path, lines), zero_rows)


def write_vectors(path: Path, words: Sequence[str], matrix: np.ndarray, form: VectorFormat) -> int:
    """Writes every word, and gives their number. The name's suffix chooses the compression."""
    with atomic_write(path) as draft, draft.open("wb") as stored, _compressing(stored, path.suffix.lower()) as file:
        if form != "glove":
            file.write(f"{len(words)} {matrix.shape[1]}\n".encode())
        for word, vector in zip(_writable_spellings(words), matrix, strict=True):
            row = vector.astype("<f4")
            numbers = row.tobytes() if form == "word2vec_binary" else " ".join(map(str, row)).encode()
            file.write(b"%b %b\n" % (word.encode(), numbers))
    return len(words)


def _writable_spellings(words: Sequence[str]) -> list[str]:
    """Other programs end a word at white space, so an underscore stands for it, as in word2vec's own phrases."""
    taken = set(words)
    spellings = []
    changed = []
    for word in words:
        spelling = _UNWRITABLE.sub("_", word)
        if spelling != word:
            while spelling in taken:
                spelling += "_"
            taken.add(spelling)
            changed.append((word, spelling))
        spellings.append(spelling)
    if changed:
        word, spelling = changed[0]
        logger.info(f"White space is written as _ in {_count(len(changed), 'word')}, such as {word!r} as {spelling!r}.")
    return spellings


def _compressing(file: BufferedIOBase, suffix: str) -> AbstractContextManager[BufferedIOBase]:
    match suffix:
        case ".gz":
            return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
        case ".bz2":
            return bz2.BZ2File(file, "wb")
        case ".xz":
            return lzma.LZMAFile(file, "wb")  # type: ignore[arg-type]
    return nullcontext(file)


def _is_text(entries: bytes) -> bool:
    """Whether most lines end in something like a number, which raw floats do only by rare chance."""
    ends = [line.rsplit(None, 1)[1:] for line in entries.splitlines() if line.strip()]
    numeric = sum(bool(end and re.fullmatch(rb"(?i)[-+.,\de]+|[-+]?(nan|inf)", end[0])) for end in ends)
    return not ends or 2 * numeric > len(ends)


def _collect(path: Path, unit: str, blocks: Iterable[_Block], zero_rows: int) -> tuple[list[str], np.ndarray]:
    """The matrix grows with what is read, so a header cannot make it large."""
    words: dict[str, None] = {}
    faults: dict[str, list[int]] = {}
    data = bytearray()
    for block in blocks:
        kept, finite = [], np.isfinite(block.rows).all(axis=1).tolist()
        for index, (place, word) in enumerate(zip(block.places, block.words, strict=True)):
            if not finite[index]:
                doubt = ", unless the header's width is wrong" if unit == "byte" else ""
                raise UserError(
                    f"{path}, {unit} {place}: the vector of {word[:60]!r} holds NaN or infinity{doubt}."
                    " Remove the entry, or train the vectors again."
                )
            if not word or word in words:
                fault = "repeating an earlier word, whose vector is kept" if word else "without a word, passed over"
                faults.setdefault(fault, []).append(place)
                continue
            if "\ufffd" in word:
                faults.setdefault("with a broken character in the word, read as U+FFFD", []).append(place)
            words[word] = None
            kept.append(index)
        if not data:
            data += bytes(zero_rows * block.rows[0].nbytes)
        data += block.rows[kept].tobytes()
    require(words, f"{path} holds no word vectors.")
    for fault, places in faults.items():
        logger.warning(f"{path} has {_count(len(places), 'vector')} (from {unit} {places[0]}) {fault}.")
    return list(words), np.frombuffer(data, np.float32).reshape(zero_rows + len(words), -1)


def _check_header(where: str, count: int, width: int) -> None:
    require(width, f"{where}: the header gives the vectors a width of 0. Correct it.")
    limits.check("vocabulary", count, where, "the header's count of vectors")
    limits.check("dimension", width, where, "the header's width")


def _binary_blocks(path: Path, offset: int, count: int, width: int) -> Iterator[_Block]:
    _check_header(f"{path}, line 1", count, width)
    size, done, unread = 4 * width, 0, bytearray()
    with open_binary(path) as file:
        file.read(offset)
        while more := file.read(_BLOCK_BYTES):
            unread += more
            places: list[int] = []
            words, rows, start = [], [], 0
            while done < count and 0 < (vector := unread.find(b" ", start) + 1) <= len(unread) - size:
                word = unread[start : vector - 1].lstrip(b"\n")
                places.append(offset + vector - 1 - len(word))
                words.append(word.decode(errors="replace"))
                rows.append(unread[vector : vector + size])
                start, done = vector + size, done + 1
            if words:
                yield _Block(places, words, np.frombuffer(b"".join(rows), "<f4").astype(np.float32).reshape(-1, width))
            del unread[:start]
            offset += start
            require(
                done < count or not unread.strip(b"\r\n"),
                f"{path}, byte {offset}: the file goes on after the {_count(count, 'vector')} of width {width} that its"
                " header gives. Correct the header's count or width.",
            )
            limits.check("field", len(unread) - size, f"{path}, byte {offset}", "a word's length")
    require(
        done == count,
        f"{path}, byte {offset + len(unread)}: the file ends after {done:,} of the {_count(count, 'vector')} of width"
        f" {width} that its header gives. It is cut short, or the header is wrong. Download or write it again.",
    )


def _text_blocks(path: Path, text: Iterable[str]) -> Iterator[_Block]:
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip(" \t\n"))
    if (first := next(lines, None)) is None:
        return
    if header := re.fullmatch(_HEADER + "\n?", first[1]):
        count, width, source = int(header[1]), int(header[2]), "the header gives"
        _check_header(f"{path}, line {first[0]}", count, width)
    else:
        count, width, source = None, len(_split(first[1])[1]), f"line {first[0]} has"
        lines = (line for line in chain([first], lines))
        require(
            width,
            f"{path}, line {first[0]}: {first[1].strip()[:50]!r} is neither a word2vec header nor a word and its"
            " numbers. Give a word2vec or GloVe file, or a model's folder.",
        )
    done, last = 0, [first]
    while block := list(islice(lines, _BLOCK_LINES)):
        if count is not None and done + len(block) > count:
            raise UserError(
                f"{path}, line {block[count - done][0]}: the file goes on after the {_count(count, 'vector')} that its"
                " header gives. Correct the header."
            )
        yield _parse(path, block, width, source)
        done, last = done + len(block), block
    if count is not None and done < count:
        raise UserError(
            f"{path}, line {last[-1][0]}: the file ends after {done:,} of the {_count(count, 'vector')} that its header"
            " gives. It is cut short, or the header is wrong. Download or write it again."
        )
    if done:
        _check_ending(path, last, width)


def _parse(path: Path, lines: Sequence[_Line], width: int, source: str) -> _Block:
    """NumPy reads all the lines at once, unless one is faulty or has a space in its word."""
    places = [number for number, _ in lines]
    words = [line.partition(" ")[0].partition("\t")[0] for _, line in lines]
    numbers = [line[len(word) :] for word, (_, line) in zip(words, lines, strict=True)]
    with suppress(ValueError):
        if all(map(str.strip, numbers)) and (rows := _as_rows(numbers)).shape == (len(lines), width):
            return _Block(places, words, rows)
    for index, (number, line) in enumerate(lines):
        if len(numbers[index].split()) != width or not _are_numbers(numbers[index]):
            words[index], numbers[index] = _entry(f"{path}, line {number}", line, width, source)
    return _Block(places, words, _as_rows(numbers))


def _as_rows(numbers: Sequence[str]) -> np.ndarray:
    return np.loadtxt(numbers, np.float32, comments=None, ndmin=2)


def _are_numbers(text: str) -> bool:
    with suppress(ValueError):
        return _as_rows([text]).size > 0
    return False


def _split(line: str) -> tuple[list[str], list[str]]:
    """A line's first field and any others before its closing run of numbers; and that run."""
    fields = re.findall(r"[^ \t\n]+", line)
    start = len(fields) - len(list(takewhile(_NUMBER.fullmatch, reversed(fields[1:]))))
    return fields[:start], fields[start:]


def _entry(where: str, line: str, width: int, source: str) -> tuple[str, str]:
    """A word may hold spaces, but no number after one: that cannot be told from a vector that is too long."""
    parts, numbers = _split(line)
    if len(numbers) == width and not any(map(_NUMBER.fullmatch, parts[1:])):
        return " ".join(parts), " ".join(numbers)
    found = len(parts) + len(numbers) - 1
    if not line.endswith("\n") and found <= width:
        raise UserError(f"{where}: the file is cut short after {parts[0][:60]!r}. Download or write it again.")
    require(found != width, f"{where}: {parts[-1][:60]!r} is not a number. Mend or remove the line.")
    raise UserError(
        f"{where}: {parts[0][:60]!r} is followed by {_count(found, 'value')}, and {source} {width}. Correct either."
    )


def _check_ending(path: Path, lines: Sequence[_Line], width: int) -> None:
    """A file cut inside its last number differs from one saved with no last line break only in that number's length."""
    number, last = lines[-1]
    if last[-1].isspace():
        return
    fields = [field for _, line in lines[-1 - 200 // width :] for field in line.split()[-width:]]
    *others, length = (len(field.lstrip("+-")) for field in fields)
    require(
        len(others) < 20 or length >= min(others),
        f"{path}, line {number}: the file seems cut short in its last number, {fields[-1]}. Download or write it again;"
        " or, if it is whole, end it with a line break.",
    )
    logger.warning(f"{path}, line {number}: no line break ends the file. Check that it is not cut short.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
