"""Reading a file of word vectors, whose format is recognised by its content."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np

from lmjax.common.errors import UserError, require
from lmjax.data.files import open_binary
from lmjax.data.text_files import read_lines
from lmjax.interop.vector_files.binary_format import read_binary_blocks
from lmjax.interop.vector_files.blocks import HEADER, VectorBlock, pluralize
from lmjax.interop.vector_files.text_format import read_text_blocks

logger = logging.getLogger(__name__)

_Unit = Literal["line", "byte"]
"""What the positions of a file's entries count."""

_SAMPLE_BYTES = 1 << 16
_NUMBER_LIKE = re.compile(rb"(?i)[-+.,\de]+|[-+]?(nan|inf)")
_UNSUPPORTED_SIGNATURES = {
    b"\xba\x16\x4f\x2f": "is a whole fastText model. Give the .vec file that comes with it",
    b"\x80": "is a pickle, as gensim's save() writes, and is not read. Write it with save_word2vec_format()",
    b"PK\x03\x04": "is a ZIP archive. Unpack it, and give one file of vectors",
}


def read_vectors(path: Path, zero_rows: int = 0) -> tuple[list[str], np.ndarray]:
    """Returns the words and their float32 matrix, which starts with `zero_rows` rows of zeros to save a later copy."""
    require(not path.is_fifo(), f"{path} is a pipe, but vectors are read more than once. Save them to a file first.")
    with open_binary(path) as file:
        sample = file.read(_SAMPLE_BYTES)
    for signature, problem in _UNSUPPORTED_SIGNATURES.items():
        require(not sample.startswith(signature), f"{path} {problem}.")
    header = re.match(HEADER.encode() + b"\n", sample)
    if header and not _is_text(sample[header.end() :]):
        blocks = read_binary_blocks(path, offset=header.end(), count=int(header[1]), width=int(header[2]))
        return _collect(path, "byte", blocks, zero_rows)
    try:
        return _collect(path, "line", read_text_blocks(path, read_lines(path)), zero_rows)
    except UserError as error:
        if not isinstance(error.__cause__, UnicodeDecodeError):
            raise
    # word2vec.c cuts a long word at a byte, which may lie inside a character.
    lines = (line.encode("latin-1").decode("utf-8-sig", "replace") for line in read_lines(path, "latin-1"))
    return _collect(path, "line", read_text_blocks(path, lines), zero_rows)


def _is_text(entries: bytes) -> bool:
    """Returns whether most lines end in something like a number, which raw floats do only by rare chance."""
    lines = [line.rsplit(None, 1) for line in entries.splitlines() if line.strip()]
    numeric = [fields for fields in lines if len(fields) == 2 and _NUMBER_LIKE.fullmatch(fields[1])]
    return not lines or 2 * len(numeric) > len(lines)


def _collect(path: Path, unit: _Unit, blocks: Iterable[VectorBlock], zero_rows: int) -> tuple[list[str], np.ndarray]:
    """Joins the blocks, without entries that have no word or repeat one.

    The matrix grows with what is read, so a wrong header cannot make it large.
    """
    words: dict[str, None] = {}  # An ordered set.
    positions_by_fault: dict[str, list[int]] = defaultdict(list)
    matrix_bytes = bytearray()
    for block in blocks:
        _check_finite(path, unit, block)
        kept_rows = []
        for row, (position, word) in enumerate(zip(block.positions, block.words, strict=True)):
            if not word:
                positions_by_fault["without a word, passed over"].append(position)
            elif word in words:
                positions_by_fault["repeating an earlier word, whose vector is kept"].append(position)
            else:
                if "\ufffd" in word:
                    positions_by_fault["with a broken character in the word, read as U+FFFD"].append(position)
                words[word] = None
                kept_rows.append(row)
        if not matrix_bytes:
            matrix_bytes += bytes(zero_rows * block.vectors[0].nbytes)
        matrix_bytes += block.vectors[kept_rows].tobytes()
    require(words, f"{path} holds no word vectors.")
    for fault, positions in positions_by_fault.items():
        logger.warning(f"{path} has {pluralize(len(positions), 'vector')} (from {unit} {positions[0]}) {fault}.")
    return list(words), np.frombuffer(matrix_bytes, np.float32).reshape(zero_rows + len(words), -1)


def _check_finite(path: Path, unit: _Unit, block: VectorBlock) -> None:
    is_finite = np.isfinite(block.vectors).all(axis=1)
    if is_finite.all():
        return
    row = int(is_finite.argmin())
    problem = f"the vector of {block.words[row][:60]!r} holds NaN or infinity"
    if unit == "byte":
        problem += ", unless the header's width is wrong"
    raise UserError(f"{path}, {unit} {block.positions[row]}: {problem}. Remove the entry, or train the vectors again.")
