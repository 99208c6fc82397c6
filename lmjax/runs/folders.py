"""Where a run's files are written: in its folder, or in a copy that stands for it.

The first host uploads its copy of a bucket's folder. The other hosts' copies are thrown away. Checkpoints go straight
to the real folder.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from lmjax import buckets
from lmjax.errors import UserError, require
from lmjax.pretrained.loading import CHECKPOINTS, MODEL
from lmjax.pretrained.saved import DESCRIPTION_FILE
from lmjax.training import hosts
from lmjax.training.reporting import METRICS

RUN, RESULT = "run.json", "result.json"
_LOCK = ".lock"
_READ_BACK = (RUN, RESULT, METRICS, f"{MODEL}/{DESCRIPTION_FILE}")


class Folder(NamedTuple):
    name: str
    path: Path
    publish: Callable[[], None] = lambda: None
    """Brings the real folder up to date."""


@contextmanager
def open_folder(name: str) -> Iterator[Folder]:
    if not buckets.is_remote(name) and hosts.is_first():
        with _locked(Path(name).expanduser()) as path:
            yield Folder(str(path), path)
        return
    name = name.rstrip("/") if buckets.is_remote(name) else str(Path(name).expanduser())
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, Path(name).name)
        path.mkdir()
        (_download if buckets.is_remote(name) else _copy)(name, path)
        if not hosts.is_first():
            require((path / RUN).exists(), f"--workdir={name} is not shared by the hosts. Give one that is, or gs://.")
            yield Folder(name, path)
            return
        publish = _Uploader(name, path)
        try:
            yield Folder(name, path, publish)
        finally:
            publish()


@contextmanager
def _locked(path: Path) -> Iterator[Path]:
    """The system releases the lock when its process ends, however that happens."""
    existed, lock = path.exists(), FileLock(path / _LOCK, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"{path} is in use by another run. Wait for it, or give another --workdir.") from None
    except OSError as error:
        raise UserError(f"--workdir={path} cannot be written to as a folder: {error.strerror}.") from None
    try:
        yield path
    finally:
        if not (path / RUN).exists():  # refused before it began: leave nothing behind
            with suppress(OSError):
                (path / _LOCK).unlink()
                if not existed:
                    path.rmdir()
        lock.release()


def _copy(name: str, copy: Path) -> None:
    for file in [*(Path(name, x) for x in _READ_BACK), *Path(name, CHECKPOINTS).glob("[!.]*")]:
        if file.is_file():
            (place := copy / file.relative_to(name)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, place)


def _download(url: str, copy: Path) -> None:
    """What a run reads back, and empty folders for what it only looks for."""
    found = {blob.inside(url): blob for blob in buckets.blobs(url)}
    for name, blob in found.items():
        first, *rest = name.split("/")
        if RUN not in found:
            (copy / first).mkdir(exist_ok=True)
        elif name in _READ_BACK or (first == CHECKPOINTS and len(rest) == 1):
            blob.download(copy / name)
        elif first == CHECKPOINTS:
            (copy / first / rest[0]).mkdir(parents=True, exist_ok=True)


class _Uploader:
    def __init__(self, url: str, copy: Path) -> None:
        self.url, self.copy = url, copy
        self.sent = self._files()

    def __call__(self) -> None:
        """A description says that its folder is whole, so it goes last and is deleted first."""
        files = self._files()
        gone = sorted(self.sent.keys() - files.keys(), key=lambda name: not name.endswith(DESCRIPTION_FILE))
        buckets.delete(buckets.Blob(f"{self.url}/{name}") for name in gone)
        for name in sorted(files, key=lambda name: (name != RUN, name.endswith(DESCRIPTION_FILE))):
            if self.sent.get(name) != files[name]:
                buckets.upload(self.copy / name, f"{self.url}/{name}")
        self.sent = files

    def _files(self) -> dict[str, tuple[int, int]]:
        stats = {path.relative_to(self.copy).as_posix(): path.stat() for path in self.copy.rglob("*") if path.is_file()}
        return {name: (stat.st_mtime_ns, stat.st_size) for name, stat in stats.items()}
