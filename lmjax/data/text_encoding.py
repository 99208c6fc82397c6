"""Detects a file's character encoding, and decodes its bytes."""

import codecs
import functools
import hashlib
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import IO

from lmjax.common.errors import UserError, require
from lmjax.data.files import File, open_binary

logger = logging.getLogger(__name__)

ENCODING_FIELDS = "`data.encoding` in pretraining, `encoding` elsewhere"
"""The words with which a message tells the user where to set the encoding."""

_BLOCK_BYTES = 1 << 18
_BINARY_TEST_BYTES = 1 << 12
_chardet_results: dict[bytes, str | None] = {}
"""chardet's answer for each sample's hash. Readers open a file several times, and chardet is slow."""


def decode_file(path: File, encoding: str | None) -> Iterator[str]:
    """Streams a file's decoded text in blocks. Without an `encoding`, it is detected."""
    with open_binary(path) as stream:
        if encoding:
            yield from _decode_blocks(_read_blocks(stream), encoding)
            return
        # The likely encodings agree on ASCII, so the choice waits for the first block that holds anything else.
        for block in _read_blocks(stream):
            if not _is_plain_ascii(block):
                sample = block + stream.read(_BLOCK_BYTES)
                yield from _detect_and_decode(sample, stream, path)
                return
            yield block.decode("ascii")


def detect_encoding(path: File) -> str:
    """Returns the codec in which a file is read when the user names none, and logs it unless it is Unicode."""
    encoding = _encoding_of_file(path)
    if not _is_unicode(encoding):
        _log_encoding(str(path), encoding)
    return encoding


def v1_encoding(path: File) -> str | None:
    """Returns "cp1252" for a file that is not Unicode, as lmjax's first release assumed, and else None."""
    if _is_unicode(_encoding_of_file(path)):
        return None
    return "cp1252"


def is_binary(data: bytes) -> bool:
    """Returns whether the data starts as a PDF does, or with more control codes than the few that exports leave."""
    head = data[:_BINARY_TEST_BYTES]
    control_codes = re.findall(rb"[\x00-\x08\x0e-\x1a]", head)
    return head.startswith(b"%PDF-") or len(control_codes) > 1 + len(head) // 25


def binary_file_error(path: File) -> UserError:
    """Returns the error for a file that should be text and is not."""
    return UserError(f"{path} is a binary file, not text. Unpack it or save it as text, or leave it out.")


def _encoding_of_file(path: File) -> str:
    with open_binary(path) as stream:
        for block in _read_blocks(stream):
            if not _is_plain_ascii(block):
                return _encoding_of_sample(block + stream.read(_BLOCK_BYTES), path)
    return "utf-8"


def _encoding_of_sample(sample: bytes, path: File) -> str:
    # To chardet, UTF-8 with one damaged byte is some code page, in which all of its other accents would be garbled.
    if _is_mostly_utf8(sample):
        return "utf-8"
    digest = hashlib.sha256(sample).digest()
    if digest not in _chardet_results:
        _chardet_results[digest] = _run_chardet(sample)
    encoding = _chardet_results[digest]
    if encoding is None:
        raise binary_file_error(path)
    return codecs.lookup(encoding).name


def _run_chardet(sample: bytes) -> str | None:
    import chardet

    # chardet weighs only the start of its sample, so leading lines of ASCII would outweigh the rest.
    if not is_binary(sample):
        sample = re.sub(rb"\A[\x00-\x7f]*\n", b"", sample)
    era = chardet.EncodingEra.MODERN_WEB
    return chardet.detect(sample, encoding_era=era, prefer_superset=True, max_bytes=len(sample))["encoding"]


def _detect_and_decode(sample: bytes, rest: IO[bytes], path: File) -> Iterator[str]:
    """Streams the text of the sample and of the rest of its file, in the encoding that the sample shows."""
    encoding = _encoding_of_sample(sample, path)
    blocks = _read_blocks(rest)
    if not _is_unicode(encoding):
        _log_encoding(str(path), encoding)
        blocks = _refuse_utf8(blocks, path, encoding)
    return _decode_blocks(itertools.chain([sample], blocks), encoding)


def _decode_blocks(blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"{encoding!r} is not an encoding ({ENCODING_FIELDS}). Try utf-8 or cp1252.") from None
    decoder = codecs.getincrementaldecoder(encoding)()
    for block in blocks:
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)


def _read_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    while block := stream.read(_BLOCK_BYTES):
        yield block


def _refuse_utf8(blocks: Iterable[bytes], path: File, encoding: str) -> Iterator[bytes]:
    """Yields the blocks, and refuses one that is UTF-8, which a code page would decode to nonsense without an error."""
    for block in blocks:
        require(
            block.isascii() or not _is_mostly_utf8(block),
            f"{path} starts as {encoding} and goes on as UTF-8. "
            f"Save all of it in one encoding, or give the encoding ({ENCODING_FIELDS}).",
        )
        yield block


@functools.cache
def _log_encoding(path: str, encoding: str) -> None:
    """Logs a file's encoding once, however often the file is opened."""
    logger.info(f"Reading {path} as {encoding}. If that is wrong, give its encoding ({ENCODING_FIELDS}).")


def _is_unicode(encoding: str) -> bool:
    return encoding.startswith("utf")


def _is_plain_ascii(data: bytes) -> bool:
    """Returns whether the data is ASCII text. UTF-16 may have no byte beyond ASCII, but is full of control codes."""
    return data.isascii() and not is_binary(data)


def _is_mostly_utf8(data: bytes) -> bool:
    """Returns whether the data, read as UTF-8, has at least as many characters beyond ASCII as it has faults."""
    if is_binary(data) or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    valid_text = data.decode("utf-8", "ignore")
    num_faults = len(data.decode("utf-8", "replace")) - len(valid_text)
    num_beyond_ascii = len(valid_text) - len(valid_text.encode("ascii", "ignore"))
    return num_beyond_ascii >= num_faults
