"""Lists, reads and writes objects in Google Cloud Storage, through fsspec's file system for it, gcsfs."""

import hashlib
import io
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from lmjax.common.errors import UserError, require
from lmjax.io.cache import cache_folder
from lmjax.io.model_files import stays_in_folder
from lmjax.io.storage import atomic_write, remove, remove_partial_files

_SCHEME = "gs://"
_BLOCK_BYTES = 16 << 20


def is_remote(name: object) -> bool:
    """Returns whether a path is a bucket's URL. A URL of any other kind raises a `UserError`."""
    if str(name).startswith(_SCHEME):
        return True
    require(not re.match(r"\w\w+://", str(name)), f"{name} is a URL. Give a local path, or one under gs://.")
    return False


@contextmanager
def _client(url: str) -> Iterator[Any]:
    """Yields the file system. Within the block, a failure of the service or the network becomes an `OSError`."""
    try:
        import fsspec.config
        import gcsfs
    except ImportError:
        raise UserError(f"{url} needs the gcs extra: pip install 'lmjax[gcs]'") from None
    # Other hosts change the bucket, so no listing may be cached. This also reaches the client that Orbax makes.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    try:
        token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None
        yield gcsfs.core.GCSFileSystem(token=token)
    except Exception as error:  # gcsfs, aiohttp and google-auth share no base class of errors.
        raise OSError(f"{url} cannot be reached ({type(error).__name__}: {str(error)[:200]})") from error


@dataclass(frozen=True, order=True)
class Blob:
    """An object in a bucket, with the members of `Path` that a reader of files needs."""

    url: str
    size: int = 0
    checksum: str = ""

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        """The last part of the URL."""
        return self.url.rpartition("/")[2]

    def open(self, mode: str = "rb") -> io.BufferedReader:
        """Opens the object as a stream of bytes."""
        with _client(self.url) as client:
            raw = client.open(self.url, mode, block_size=_BLOCK_BYTES)
        return io.BufferedReader(raw)

    def download(self, path: Path) -> None:
        """Copies the object to a local file, which appears atomically."""
        with atomic_write(path) as partial, _client(self.url) as client:
            client.get_file(self.url, str(partial))

    def relative_to(self, folder: str) -> str:
        """Returns the object's path within the URL `folder`. A path that would lead out of a folder is refused."""
        prefix = folder.removeprefix("gs:").strip("/") + "/"
        name = self.url.removeprefix(_SCHEME).removeprefix(prefix)
        require(stays_in_folder(name), f"{self.url} has a name that leads out of {folder}. Rename or remove it.")
        return name


def list_blobs(url: str) -> list[Blob]:
    """Returns, sorted, the object with that URL, the objects that match a glob, or all objects under a folder."""
    is_glob = re.search(r"[*?[]", url)
    with _client(url) as client:
        entries = client.glob(url, detail=True) if is_glob else client.find(url, detail=True)
    blobs = []
    for name, entry in entries.items():
        if entry["type"] == "file" and not name.endswith("/"):
            checksum = entry.get("crc32c", "") + entry.get("md5Hash", "")
            blobs.append(Blob(_SCHEME + name, int(entry["size"]), checksum))
    return sorted(blobs)


def upload(path: Path, url: str) -> None:
    """Copies a local file to a URL. The object appears whole or not at all."""
    with _client(url) as client:
        client.put_file(str(path), url, consistency="size")


def write(url: str, data: bytes) -> None:
    """Writes bytes to a URL. The object appears whole or not at all."""
    with _client(url) as client:
        client.pipe_file(url, data, consistency="size")


def delete(objects: Iterable[Blob]) -> None:
    """Deletes objects from their buckets."""
    for blob in objects:
        with _client(blob.url) as client:
            client.rm_file(blob.url)


def fetch(url: str, objects: Iterable[Blob]) -> Path:
    """Downloads objects that lie under `url` into the cache, and returns the local path that corresponds to `url`.

    The copy is used again for as long as the objects' checksums stay the same.
    """
    objects = list(objects)
    parent_url, _, name = url.rstrip("/").rpartition("/")
    folder = cache_folder() / "buckets" / hashlib.sha256(repr(objects).encode()).hexdigest()[:32]
    blobs_by_path = {folder / blob.relative_to(parent_url): blob for blob in objects}
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        missing = [path for path in blobs_by_path if not path.exists()]
        for parent in {path.parent for path in missing}:
            remove_partial_files(parent)
        for path in missing:
            blobs_by_path[path].download(path)
    return folder / name


class Directory:
    """A folder on a disk or in a bucket, whose files are read and written whole. It need not exist."""

    def __init__(self, location: str) -> None:
        self.location = os.path.expanduser(location)  # noqa: PTH111 (A `Path` would turn "gs://" into "gs:/".)
        self.is_remote = is_remote(location)

    def names(self) -> set[str]:
        """Returns the names of the visible files and folders. A bucket gives its objects' names, at any depth."""
        if self.is_remote:
            return {blob.name for blob in list_blobs(self.location)}
        return {path.name for path in Path(self.location).glob("[!.]*")}

    def paths(self) -> list[str]:
        """Returns the relative path of every file at any depth, hidden ones included."""
        if self.is_remote:
            return [blob.relative_to(self.location) for blob in list_blobs(self.location)]
        files = (path for path in Path(self.location).rglob("*") if path.is_symlink() or not path.is_dir())
        return [path.relative_to(self.location).as_posix() for path in files]

    def read_bytes(self, name: str) -> bytes:
        """Returns the content of a file in this folder."""
        if self.is_remote:
            with Blob(f"{self.location}/{name}").open() as file:
                return file.read()
        return Path(self.location, name).read_bytes()

    def write_bytes(self, name: str, data: bytes) -> None:
        """Writes a file atomically. Other processes may be writing the same bytes to it."""
        if self.is_remote:
            write(f"{self.location}/{name}", data)
            return
        with atomic_write(Path(self.location, name), shared=True) as partial:
            partial.write_bytes(data)

    def move_aside(self, folder: str, into: str) -> str:
        """Moves the subfolder `folder` to a dated name inside the subfolder `into`, and returns its new location."""
        source = f"{self.location}/{folder}"
        dated_name = f"{Path(folder).name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        target = f"{self.location}/{into}/{dated_name}"
        if not self.is_remote:
            Path(target).parent.mkdir(exist_ok=True)
            Path(source).rename(target)
            return target
        objects = list_blobs(source)
        for blob in objects:
            with _client(blob.url) as client:
                client.cp_file(blob.url, f"{target}/{blob.relative_to(source)}")
        delete(objects)
        return target

    def delete(self, name: str) -> None:
        """Deletes a file in this folder."""
        if self.is_remote:
            delete([Blob(f"{self.location}/{name}")])
        else:
            remove(Path(self.location, name))
