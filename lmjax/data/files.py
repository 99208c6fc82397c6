"""Finds the files that a user names, and opens them as streams of bytes."""

import glob
import hashlib
import lzma
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NoReturn

from lmjax.common.errors import UserError, require
from lmjax.data.compression import decompress, open_compressing
from lmjax.data.corpus import tfds
from lmjax.io import buckets
from lmjax.io.memory_tables import MemoryFile, MemoryTable
from lmjax.io.storage import atomic_write

File = Path | buckets.Blob
"""A local file, or an object in a bucket."""


def find_files(patterns: str | Sequence[str], field: str) -> list[Path]:
    """Returns the files that the given files, folders and globs name, sorted and each once.

    `field` is the config field that holds the patterns, such as "data.train". Error messages name it.
    """
    if isinstance(patterns, MemoryTable):
        return [MemoryFile.of(patterns)]
    if isinstance(patterns, str):
        patterns = [patterns]
    files: list[Path] = []
    for pattern in patterns:
        files += _match_pattern(pattern, field)
    by_real_path: dict[str, Path] = {}
    for file in sorted(files):
        by_real_path.setdefault(os.path.realpath(file), file)
    return list(by_real_path.values())


def find_corpus_files(patterns: Sequence[str], field: str) -> list[File]:
    """Returns a corpus's local files, then its tables in memory, bucket objects and TFDS shards, unread."""
    local_patterns = []
    streamed: list[File] = []
    for pattern in patterns:
        if isinstance(pattern, MemoryTable):
            streamed.append(MemoryFile.of(pattern))
        elif pattern.startswith(tfds.PREFIX):
            streamed += tfds.split_files(pattern, field)
        elif buckets.is_remote(pattern):
            streamed += _list_objects(pattern, field)
        else:
            local_patterns.append(pattern)
    return [*find_files(local_patterns, field), *dict.fromkeys(streamed)]


def local_path(name: str | Path, field: str) -> Path:
    """Returns the path with `~` expanded. An object or a folder in a bucket is downloaded, and its copy is returned."""
    if isinstance(name, MemoryTable):
        return MemoryFile.of(name)
    if buckets.is_remote(name):
        url_before_glob = re.sub(r"/[^/]*[*?[].*", "", str(name))
        return buckets.fetch(url_before_glob, _list_objects(str(name), field))
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on a name such as "~notes.txt")


def stored_size(file: File) -> int:
    """Returns a file's size in bytes, before any decompression."""
    if isinstance(file, buckets.Blob):
        return file.size
    return file.stat().st_size


def uncompressed_suffix(path: File) -> str:
    """Returns the lower-case suffix under any compression suffix: ".csv" for "a.CSV.gz"."""
    if isinstance(path, MemoryFile):
        return ".parquet"
    return Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix


def fingerprint(paths: Sequence[File]) -> str:
    """Returns a hash of the files' bytes in order, or of bucket objects' checksums. Names and times are ignored."""
    digest = hashlib.sha256()
    for path in paths:
        if isinstance(path, buckets.Blob):
            digest.update(f"{path.size} {path.checksum}".encode())
            continue
        if isinstance(path, MemoryFile):
            digest.update(path.table.digest)
            continue
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            _raise_unreadable(path, error)
    return digest.hexdigest()


@contextmanager
def open_binary(path: File) -> Iterator[IO[bytes]]:
    """Opens a file as a stream of bytes, decompressed if its content is gzip, bzip2 or xz."""
    try:
        with path.open("rb") as file, decompress(file, path) as stream:
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        _raise_unreadable(path, error)


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for a reader that seeks in it. A compressed file is first decompressed into a temporary one."""
    with open_binary(path) as stream:
        if stream.seekable():
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


@contextmanager
def create_file(path: Path) -> Iterator[IO[bytes]]:
    """Opens a new file, which appears only once it is complete. It is compressed if it is named .gz, .bz2 or .xz."""
    with atomic_write(path) as partial, open_compressing(partial, path.suffix) as file:
        yield file


def _match_pattern(pattern: str, field: str) -> list[Path]:
    require(pattern, f"`{field}` is empty. Give a file, a folder or a glob.")
    require(not pattern.startswith(tfds.PREFIX), f"`{field}={pattern}`: this setting takes files. Give their path.")
    name = str(local_path(pattern, field))
    matches = [name]
    if not os.path.lexists(name):
        matches = glob.glob(name, recursive=True)  # noqa: PTH207
    files: list[Path] = []
    for match in matches:
        files += _files_under(Path(match))
    require(files, f"`{field}={pattern}` matches no file. Give a file, a folder that holds some, or a glob.")
    return files


def _list_objects(url: str, field: str) -> list[buckets.Blob]:
    """Returns the objects that a URL names, without the hidden ones."""
    blobs = [blob for blob in buckets.list_blobs(url) if "/." not in f"/{blob.relative_to(url)}"]
    require(blobs, f"`{field}={url}` matches no object. Give one, a folder that holds some, or a glob.")
    return blobs


def _files_under(path: Path) -> Iterator[Path]:
    """Yields the path itself if it is a file, and else the files in the folder that are not hidden."""
    if not path.is_dir():
        yield path
        return
    walk = os.walk(path, onerror=lambda error: _raise_unreadable(error.filename, error), followlinks=True)
    for folder, subfolders, names in walk:
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _raise_unreadable(path: File, error: Exception) -> NoReturn:
    if isinstance(error, OSError) and error.strerror:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    raise UserError(f"{path} is damaged or cut short ({error}). Download or compress it again.") from error
