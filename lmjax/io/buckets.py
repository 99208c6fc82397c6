"""Google Cloud Storage: listing, streaming, fetching and uploading `gs://` objects."""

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
    remote = str(name).startswith(_SCHEME)
    require(remote or not re.match(r"\w\w+://", str(name)), f"{name} is a URL. Give a local path, or one under gs://.")
    return remote


@contextmanager
def _client(url: str) -> Iterator[Any]:
    """Whatever the service or the network refuses comes out as an `OSError`."""
    try:
        import fsspec.config
        import gcsfs
    except ImportError:
        raise UserError(f"{url} needs the gcs extra: pip install 'lmjax[gcs]'") from None
    # Orbax's client too, since other hosts change what it has listed.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    try:
        token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None
        yield gcsfs.core.GCSFileSystem(token=token)
    except Exception as error:  # gcsfs, aiohttp and google-auth share no base class
        raise OSError(f"{url} cannot be reached ({type(error).__name__}: {str(error)[:200]})") from error


@dataclass(frozen=True, order=True)
class Blob:
    """An object, with as much of `Path` as a reader needs."""

    url: str
    size: int = 0
    checksum: str = ""

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def open(self, mode: str = "rb") -> io.BufferedReader:
        with _client(self.url) as client:
            raw = client.open(self.url, mode, block_size=_BLOCK_BYTES)
        return io.BufferedReader(raw)

    def download(self, path: Path) -> None:
        with atomic_write(path) as draft, _client(self.url) as client:
            client.get_file(self.url, str(draft))

    def relative_to(self, folder: str) -> str:
        """Its name within a folder's URL, fit to be a path within a folder on a disk."""
        name = self.url.removeprefix(_SCHEME).removeprefix(folder.removeprefix("gs:").strip("/") + "/")
        require(stays_in_folder(name), f"{self.url} has a name that leads out of {folder}. Rename or remove it.")
        return name


def list_blobs(url: str, depth: int | None = None) -> list[Blob]:
    """The object of that name, those that a glob matches, or those in that folder down to some depth; sorted."""
    with _client(url) as client:
        found = client.glob(url, detail=True) if re.search(r"[*?[]", url) else client.find(url, depth, detail=True)
    return sorted(
        Blob(_SCHEME + name, int(about["size"]), about.get("crc32c", "") + about.get("md5Hash", ""))
        for name, about in found.items()
        if about["type"] == "file" and not name.endswith("/")
    )


def upload(path: Path, url: str) -> None:
    """An object appears whole or not at all."""
    with _client(url) as client:
        client.put_file(str(path), url, consistency="size")


def write(url: str, data: bytes) -> None:
    with _client(url) as client:
        client.pipe_file(url, data, consistency="size")


def delete(objects: Iterable[Blob]) -> None:
    for blob in objects:
        with _client(blob.url) as client:
            client.rm_file(blob.url)


def fetch(url: str, objects: Iterable[Blob]) -> Path:
    """A copy in the cache of these objects, which lie under `url`. It is made once for each of their contents."""
    objects, parent = list(objects), url.rstrip("/").rpartition("/")[0]
    folder = cache_folder() / "buckets" / hashlib.sha256(repr(objects).encode()).hexdigest()[:32]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        absent = {path: blob for blob in objects if not (path := folder / blob.relative_to(parent)).exists()}
        for place in {path.parent for path in absent}:
            remove_partial_files(place)
        for path, blob in absent.items():
            blob.download(path)
    return folder / url.rstrip("/").rpartition("/")[2]


class Directory:
    """A folder of whole files, on a disk or in a bucket."""

    def __init__(self, place: str) -> None:
        self.location, self.is_remote = os.path.expanduser(place), is_remote(place)  # noqa: PTH111

    def names(self) -> set[str]:
        if self.is_remote:
            return {blob.name for blob in list_blobs(self.location)}
        return {path.name for path in Path(self.location).glob("[!.]*")}

    def paths(self) -> list[str]:
        """Gives the relative path of every file at any depth, hidden ones included."""
        if self.is_remote:
            return [blob.relative_to(self.location) for blob in list_blobs(self.location)]
        files = (path for path in Path(self.location).rglob("*") if path.is_symlink() or not path.is_dir())
        return [path.relative_to(self.location).as_posix() for path in files]

    def read_bytes(self, name: str) -> bytes:
        with (Blob(f"{self.location}/{name}") if self.is_remote else Path(self.location, name)).open("rb") as file:
            return file.read()

    def write_bytes(self, name: str, data: bytes) -> None:
        if self.is_remote:
            return write(f"{self.location}/{name}", data)
        with atomic_write(Path(self.location, name), shared=True) as draft:
            draft.write_bytes(data)

    def move_aside(self, folder: str, into: str) -> str:
        """Moves an inner folder to a new name with today's date, inside the folder `into`. Gives that place."""
        source = f"{self.location}/{folder}"
        target = f"{self.location}/{into}/{Path(folder).name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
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
        if self.is_remote:
            delete([Blob(f"{self.location}/{name}")])
        else:
            remove(Path(self.location, name))
