"""Finds users' files and turns their bytes into text."""

import codecs
import functools
import glob
import hashlib
import io
import itertools
import logging
import lzma
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NoReturn

from lmjax.common.errors import UserError, require
from lmjax.data.compression import unpacked
from lmjax.data.corpus import tfds
from lmjax.io import buckets, limits

logger = logging.getLogger(__name__)

File = Path | buckets.Blob

_BLOCK_BYTES = 1 << 18
_HEAD_BYTES = 1 << 12
_ENCODING_FLAGS = "`data.encoding` in pretraining, `encoding` elsewhere"
_detected: dict[bytes, str | None] = {}
"""chardet's answer for each sample's hash, since readers open a file several times."""


def find_files(patterns: str | Sequence[str], flag: str) -> list[Path]:
    """The files that the given files, folders and globs name, sorted and each once. Errors name `flag`."""
    found: list[Path] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        require(pattern, f"{flag} is empty. Give a file, a folder or a glob.")
        require(not pattern.startswith(tfds.PREFIX), f"{flag}={pattern}: this flag takes files. Give their path.")
        name = str(local_path(pattern, flag))
        matches = [name] if os.path.lexists(name) else glob.glob(name, recursive=True)  # noqa: PTH207
        files = [file for match in matches for file in _files_under(Path(match))]
        require(files, f"{flag}={pattern} matches no file. Give a file, a folder that holds some, or a glob.")
        found += files
    first_names: dict[str, Path] = {}
    for file in sorted(found):
        first_names.setdefault(os.path.realpath(file), file)
    return list(first_names.values())


def find_corpus_files(patterns: Sequence[str], flag: str) -> list[File]:
    """As `find_files`, and then what is streamed from where it lies: a bucket's objects and TFDS's shards."""
    streamed: list[File] = []
    for pattern in patterns:
        if pattern.startswith(tfds.PREFIX):
            streamed += tfds.split_files(pattern, flag)
        elif buckets.is_remote(pattern):
            streamed += _objects(pattern, flag)
    local = [x for x in patterns if not x.startswith(tfds.PREFIX) and not buckets.is_remote(x)]
    return [*find_files(local, flag), *dict.fromkeys(streamed)]


def local_path(name: str | Path, flag: str) -> Path:
    """With `~` expanded; or for a bucket's object or folder, a copy."""
    if buckets.is_remote(name):
        return buckets.fetch(re.sub(r"/[^/]*[*?[].*", "", str(name)), _objects(str(name), flag))
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on a name such as "~notes.txt")


def _objects(url: str, flag: str) -> list[buckets.Blob]:
    found = [blob for blob in buckets.list_blobs(url) if "/." not in f"/{blob.relative_to(url)}"]
    require(found, f"{flag}={url} matches no object. Give one, a folder that holds some, or a glob.")
    return found


def stored_size(file: File) -> int:
    return file.size if isinstance(file, buckets.Blob) else file.stat().st_size


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for folder, subfolders, names in os.walk(path, onerror=lambda e: _unreadable(e.filename, e), followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _unreadable(path: File, error: Exception) -> NoReturn:
    if reason := getattr(error, "strerror", None):
        raise UserError(f"{path} cannot be read: {reason}.") from error
    raise UserError(f"{path} is damaged or cut short ({error}). Download or compress it again.") from error


def uncompressed_suffix(path: File) -> str:
    """The lower-case suffix under any compression suffix: ".csv" for "a.CSV.gz"."""
    return Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix


def fingerprint(paths: Sequence[File]) -> str:
    """A hash of every stored byte of the files, in order, or of a bucket's checksums. Names and times play no part."""
    digest = hashlib.sha256()
    for path in paths:
        if isinstance(path, buckets.Blob):
            digest.update(f"{path.size} {path.checksum}".encode())
            continue
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            _unreadable(path, error)
    return digest.hexdigest()


@contextmanager
def open_binary(path: File) -> Iterator[IO[bytes]]:
    """Opens a file as a stream of bytes, decompressed if its content is gzip, bzip2 or xz."""
    try:
        with path.open("rb") as file, unpacked(file, path) as stream:
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        _unreadable(path, error)


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """For a format that is read out of order. A compressed file is unpacked into a temporary one."""
    with open_binary(path) as stream:
        if stream.seekable():
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


def read_lines(path: File, encoding: str | None = None) -> Iterator[str]:
    """Streams a file's lines. LF, CRLF and CR end a line, and are given as "\\n"; the last line may have no ending."""
    unfinished: list[str] = []
    number, most = 1, limits.current().line
    for block in read_text_blocks(path, encoding):
        *lines, rest = pieces = block.split("\n")
        if (held := sum(map(len, unfinished))) + len(block) > most:
            for index, piece in enumerate(pieces):
                limits.check("line", len(piece) + held * (not index), f"{path}, line {number + index}", "its length")
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished.clear()
            number += len(lines)
            yield from (line + "\n" for line in lines)
        unfinished.append(rest)
    if last := "".join(unfinished):
        yield last


def read_whole_text(path: File, encoding: str | None = None) -> str:
    blocks, size = [], 0
    for block in read_text_blocks(path, encoding):
        blocks.append(block)
        limits.check("line", size := size + len(block), path, "the length of a file that is read whole")
    return "".join(blocks)


def read_text_blocks(path: File, encoding: str | None = None) -> Iterator[str]:
    """Streams a file's text in blocks of bounded size, without its BOM and with "\\n" for every line ending."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line = 1
    try:
        for index, text in enumerate(_decode(path, encoding)):
            if index == 0:
                text = text.removeprefix("\ufeff")
                require(not _is_binary(text.encode(errors="ignore")), _not_text(path))
            block = newlines.decode(text)
            line += block.count("\n")
            yield block
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "ignore")
        line += newlines.decode(before, final=True).count("\n")
        raise UserError(
            f"{path}, line {line}: byte 0x{error.object[error.start]:02x} does not fit the text's encoding "
            f"({error.reason}). Repair the line, or give the encoding ({_ENCODING_FLAGS})."
        ) from error
    except UnicodeError as error:
        raise UserError(f"{path}: {error}. Give another encoding ({_ENCODING_FLAGS}).") from error
    yield newlines.decode("", final=True)


def detect_encoding(path: File) -> str:
    """Gives the codec that `read_text` would choose for a file, and logs it unless it is Unicode."""
    encoding = _detected_encoding(path)
    if not _is_unicode(encoding):
        _log_encoding(str(path), encoding)
    return encoding


def _detected_encoding(path: File) -> str:
    """Gives the codec that `read_text` uses for a file when it is given none. For ASCII it is "utf-8"."""
    with open_binary(path) as stream:
        for block in _blocks(stream):
            if not _is_plain_ascii(block):
                return _encoding_of(block + stream.read(_BLOCK_BYTES), path)
    return "utf-8"


def v1_encoding(path: File) -> str | None:
    """Gives "cp1252" for a file that is not Unicode, as lmjax's first release assumed, and else None."""
    if _is_unicode(_detected_encoding(path)):
        return None
    return "cp1252"


def _decode(path: File, encoding: str | None) -> Iterator[str]:
    with open_binary(path) as stream:
        if encoding:
            yield from _decode_blocks(_blocks(stream), encoding)
            return
        # The likely encodings agree on ASCII, so the choice waits for the first block that holds anything else.
        for block in _blocks(stream):
            if not _is_plain_ascii(block):
                yield from _decode_detected(block + stream.read(_BLOCK_BYTES), stream, path)
                return
            yield block.decode("ascii")


def _decode_detected(sample: bytes, rest: IO[bytes], path: File) -> Iterator[str]:
    encoding = _encoding_of(sample, path)
    blocks = _blocks(rest)
    if not _is_unicode(encoding):
        _log_encoding(str(path), encoding)
        blocks = _refusing_utf8(blocks, path, encoding)
    return _decode_blocks(itertools.chain([sample], blocks), encoding)


def _decode_blocks(blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
    decoder = _decoder(encoding)
    for block in blocks:
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    while block := stream.read(_BLOCK_BYTES):
        yield block


def _encoding_of(sample: bytes, path: File) -> str:
    # To chardet, UTF-8 with one damaged byte is some code page, in which all of its other accents would be garbled.
    if _is_mostly_utf8(sample):
        return "utf-8"
    digest = hashlib.sha256(sample).digest()
    if digest not in _detected:
        _detected[digest] = _ask_chardet(sample)
    encoding = _detected[digest]
    if encoding is None:
        raise UserError(_not_text(path))
    return codecs.lookup(encoding).name


def _ask_chardet(sample: bytes) -> str | None:
    import chardet

    # chardet weighs only the start of its sample, so leading lines of ASCII would outweigh the rest.
    if not _is_binary(sample):
        sample = re.sub(rb"\A[\x00-\x7f]*\n", b"", sample)
    era = chardet.EncodingEra.MODERN_WEB
    return chardet.detect(sample, encoding_era=era, prefer_superset=True, max_bytes=len(sample))["encoding"]


def _refusing_utf8(blocks: Iterable[bytes], path: File, encoding: str) -> Iterator[bytes]:
    """Passes on the later blocks of a file in a code page, which would decode UTF-8 to nonsense without an error."""
    for block in blocks:
        require(
            block.isascii() or not _is_mostly_utf8(block),
            f"{path} starts as {encoding} and goes on as UTF-8. "
            f"Save all of it in one encoding, or give the encoding ({_ENCODING_FLAGS}).",
        )
        yield block


@functools.cache
def _log_encoding(path: str, encoding: str) -> None:
    """Logs once for each file, however often it is opened."""
    logger.info(f"Reading {path} as {encoding}. If that is wrong, give its encoding ({_ENCODING_FLAGS}).")


def _is_unicode(encoding: str) -> bool:
    return encoding.startswith("utf")


def _is_plain_ascii(data: bytes) -> bool:
    """Whether the data is ASCII text. UTF-16 may hold no byte beyond ASCII, but is then full of control codes."""
    return data.isascii() and not _is_binary(data)


def _is_mostly_utf8(data: bytes) -> bool:
    """Whether the data, read as UTF-8, has at least as many characters beyond ASCII as it has faults."""
    if _is_binary(data) or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    valid = data.decode("utf-8", "ignore")
    faults = len(data.decode("utf-8", "replace")) - len(valid)
    return len(valid) - len(valid.encode("ascii", "ignore")) >= faults


def _is_binary(data: bytes) -> bool:
    """Whether the data starts as a PDF does, or with more control codes than the stray ones that exports leave."""
    head = data[:_HEAD_BYTES]
    return head.startswith(b"%PDF-") or len(re.findall(rb"[\x00-\x08\x0e-\x1a]", head)) > 1 + len(head) // 25


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"{encoding!r} is not an encoding ({_ENCODING_FLAGS}). Try utf-8 or cp1252.") from None
    return codecs.getincrementaldecoder(encoding)()


def _not_text(path: File) -> str:
    return f"{path} is a binary file, not text. Unpack it or save it as text, or leave it out."
