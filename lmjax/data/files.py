"""Finds users' files and turns their bytes into text."""

import codecs
import glob
import hashlib
import io
import lzma
import math
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NoReturn

import charset_normalizer

from lmjax import buckets, limits
from lmjax.data import tfds
from lmjax.data.unpacking import unpacked
from lmjax.errors import UserError, require

File = Path | buckets.Blob

_BLOCK_BYTES = 1 << 18
_HEAD_BYTES = 1 << 12
_BINARY_STARTS = (b"%PDF-", b"PK\x03\x04", b"\x89PNG", b"\xff\xd8\xff", b"\x28\xb5\x2f\xfd", b"\xd0\xcf\x11\xe0")
_ENCODING_FLAGS = "--data.encoding in pretraining, --encoding elsewhere"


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


def find_corpus(patterns: Sequence[str], flag: str) -> list[File]:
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
    found = [blob for blob in buckets.blobs(url) if "/." not in f"/{blob.inside(url)}"]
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


def plain_suffix(path: File) -> str:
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
    for block in read_text(path, encoding):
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
    for block in read_text(path, encoding):
        blocks.append(block)
        limits.check("line", size := size + len(block), path, "the length of a file that is read whole")
    return "".join(blocks)


def read_text(path: File, encoding: str | None = None) -> Iterator[str]:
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


def _decode(path: File, encoding: str | None) -> Iterator[str]:
    """The candidate encodings agree on ASCII, so the choice waits for the first block that holds anything else."""
    decoder = _decoder(encoding) if encoding else None
    with open_binary(path) as stream:
        block = stream.read(_BLOCK_BYTES)
        require(not block.startswith(_BINARY_STARTS), _not_text(path))
        if not decoder and (_is_binary(block) or block.startswith((b"\xff\xfe", b"\xfe\xff"))):
            wide = _best_encoding(block, ["utf_32", "utf_16", "utf_16_le", "utf_16_be"])
            if not wide:
                raise UserError(_not_text(path))
            decoder = _decoder(wide)
        while block:
            if not decoder and not block.isascii():
                block += stream.read(_BLOCK_BYTES)
                decoder = _decoder(_narrow_encoding(block))
            yield decoder.decode(block) if decoder else block.decode("ascii")
            block = stream.read(_BLOCK_BYTES)
    if decoder:
        yield decoder.decode(b"", final=True)


def _is_binary(data: bytes) -> bool:
    """Whether the data starts with more control codes than the stray ones that exports leave in text."""
    head = data[:_HEAD_BYTES]
    return len(re.findall(rb"[\x00-\x08\x0e-\x1a]", head)) > 1 + len(head) // 25


def _narrow_encoding(sample: bytes) -> str:
    # Mostly valid UTF-8 is UTF-8 with a fault to report: read as cp1252, all its other accents would be garbled.
    text = sample.decode("utf-8", "ignore")
    valid, plain = len(text.encode()), len(text.encode("ascii", "ignore"))
    if valid - plain >= len(sample) - valid:
        return "utf-8"
    accented = b"\n".join(line for line in sample.splitlines() if not line.isascii())
    # The detector's limit on odd text also rejects "£5", so it applies only to the long runs of other scripts.
    limit = 0.2 if re.search(rb"[\x80-\xff]{4}", accented) else math.inf
    return _best_encoding(accented, ["cp1252"], limit) or "utf-8"


def _best_encoding(sample: bytes, candidates: list[str], limit: float = 0.2) -> str | None:
    found = charset_normalizer.from_bytes(sample, threshold=limit, cp_isolation=candidates, preemptive_behaviour=False)
    return best.encoding if (best := found.best()) else None


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"{encoding!r} is not an encoding ({_ENCODING_FLAGS}). Try utf-8 or cp1252.") from None
    return codecs.getincrementaldecoder(encoding)()


def _not_text(path: File) -> str:
    return f"{path} is a binary file, not text. Unpack it or save it as text, or leave it out."
