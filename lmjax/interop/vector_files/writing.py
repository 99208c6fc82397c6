"""Writing word vectors in word2vec's or GloVe's format."""

import bz2
import gzip
import logging
import lzma
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import Literal

import numpy as np

from lmjax.interop.vector_files.blocks import pluralize
from lmjax.io.storage import atomic_write

logger = logging.getLogger(__name__)

VectorFormat = Literal["word2vec", "word2vec_binary", "glove"]

_UNWRITABLE = re.compile(r"[ \t\r\n\ud800-\udfff]")


def write_vectors(path: Path, words: Sequence[str], matrix: np.ndarray, vector_format: VectorFormat) -> int:
    """Writes every word's vector, and returns their number. The name's suffix chooses the compression."""
    with atomic_write(path) as draft, draft.open("wb") as raw, _compressor(raw, path.suffix.lower()) as file:
        if vector_format != "glove":
            file.write(f"{len(words)} {matrix.shape[1]}\n".encode())
        for word, vector in zip(_writable_spellings(words), matrix, strict=True):
            file.write(b"%b %b\n" % (word.encode(), _encode_vector(vector, vector_format)))
    return len(words)


def _encode_vector(vector: np.ndarray, vector_format: VectorFormat) -> bytes:
    vector = vector.astype("<f4")
    if vector_format == "word2vec_binary":
        return vector.tobytes()
    return " ".join(map(str, vector)).encode()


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
        count = pluralize(len(changed), "word")
        logger.info(f"White space is written as _ in {count}, such as {word!r} as {spelling!r}.")
    return spellings


def _compressor(file: BufferedIOBase, suffix: str) -> AbstractContextManager[BufferedIOBase]:
    match suffix:
        case ".gz":
            return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
        case ".bz2":
            return bz2.BZ2File(file, "wb")
        case ".xz":
            return lzma.LZMAFile(file, "wb")  # type: ignore[arg-type]
    return nullcontext(file)
