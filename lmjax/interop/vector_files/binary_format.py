"""Parsing word2vec's binary format, in which each entry is a word, a space, and raw little-endian floats."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lmjax.common.errors import require
from lmjax.data.files import open_binary
from lmjax.interop.vector_files.blocks import VectorBlock, check_header, pluralize
from lmjax.io import limits

_BLOCK_BYTES = 1 << 20


def read_binary_blocks(path: Path, offset: int, count: int, width: int) -> Iterator[VectorBlock]:
    """Yields the `count` entries that start at the byte `offset`, just after the header."""
    check_header(f"{path}, line 1", count, width)
    promised = f"{pluralize(count, 'vector')} of width {width} that its header gives"
    num_read = 0
    buffer = bytearray()  # It starts at the byte `offset` of the file.
    with open_binary(path) as file:
        file.read(offset)
        while data := file.read(_BLOCK_BYTES):
            buffer += data
            block, parsed_bytes = _parse_entries(buffer, offset, width, max_entries=count - num_read)
            if block.words:
                yield block
            num_read += len(block.words)
            del buffer[:parsed_bytes]
            offset += parsed_bytes
            require(
                num_read < count or not buffer.strip(b"\r\n"),
                f"{path}, byte {offset}: the file goes on after the {promised}. Correct the header's count or width.",
            )
            limits.check("field", len(buffer) - 4 * width, f"{path}, byte {offset}", "a word's length")
    require(
        num_read == count,
        f"{path}, byte {offset + len(buffer)}: the file ends after {num_read:,} of the {promised}."
        " It is cut short, or the header is wrong. Download or write it again.",
    )


def _parse_entries(buffer: bytearray, offset: int, width: int, max_entries: int) -> tuple[VectorBlock, int]:
    """Returns the complete entries at the buffer's start, and the number of bytes that they take."""
    positions = []
    words: list[str] = []
    vectors = []
    start = 0
    while len(words) < max_entries:
        space = buffer.find(b" ", start)
        end = space + 1 + 4 * width
        if space < 0 or end > len(buffer):
            break
        word = buffer[start:space].lstrip(b"\n")
        positions.append(offset + space - len(word))
        words.append(word.decode(errors="replace"))
        vectors.append(buffer[space + 1 : end])
        start = end
    matrix = np.frombuffer(b"".join(vectors), "<f4").astype(np.float32).reshape(-1, width)
    return VectorBlock(positions, words, matrix), start
