"""Where a run's files are written: in its folder, or in a copy that stands for it.

The first host uploads its copy of a bucket's folder. The other hosts' copies are thrown away. Checkpoints go straight
to the real folder.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from lmjax.common.errors import UserError, require
from lmjax.inference.saved_model import DESCRIPTION_FILE
from lmjax.io import buckets
from lmjax.io.workdir_names import CHECKPOINTS, MODEL, RESULT, RUN
from lmjax.training import hosts
from lmjax.training.reporting import METRICS_FILE
from lmjax.workdir.bucket_lock import BucketLock

_LOCK = ".lock"
_READ_BACK = (RUN, RESULT, METRICS_FILE, f"{MODEL}/{DESCRIPTION_FILE}")


class LocalFolder(NamedTuple):
    name: str
    path: Path
    publish: Callable[[], None] = lambda: None
    """Brings the real folder up to date."""


@contextmanager
def open_folder(name: str) -> Iterator[LocalFolder]:
    """Opens a folder on a disk or in a bucket. The first host locks it, so that a second run there is refused."""
    open_place = _open_bucket if buckets.is_remote(name) else _open_on_disk
    with open_place(name) as folder:
        require(
            hosts.is_primary() or (folder.path / RUN).exists(),
            f"`workdir={folder.name}` is not shared by the hosts. Give one that is, or gs://.",
        )
        yield folder


@contextmanager
def _open_on_disk(name: str) -> Iterator[LocalFolder]:
    path = Path(name).expanduser()
    if hosts.is_primary():
        with _locked(path):
            yield LocalFolder(str(path), path)
        return
    with _scratch_folder(path.name) as copy:
        _copy(str(path), copy)
        yield LocalFolder(str(path), copy)


@contextmanager
def _open_bucket(name: str) -> Iterator[LocalFolder]:
    url = name.rstrip("/")
    with ExitStack() as stack:
        copy = stack.enter_context(_scratch_folder(Path(url).name))
        if not hosts.is_primary():
            _download(url, copy)
            yield LocalFolder(url, copy)
            return
        lock = stack.enter_context(BucketLock(url))
        _download(url, copy)
        publish = _Uploader(url, copy, lock)
        stack.callback(publish)
        yield LocalFolder(url, copy, publish)


@contextmanager
def _scratch_folder(name: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, name)
        path.mkdir(exist_ok=True)
        yield path


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Locks a folder on a disk. The system releases the lock when its process ends, however that happens."""
    existed = path.exists()
    lock_file = path / _LOCK
    is_users_file = lock_file.is_file() and lock_file.stat().st_size > 0 and not (path / RUN).exists()
    require(not is_users_file, f"`workdir={path}` holds {_LOCK}, which a run would overwrite. Give another folder.")
    lock = FileLock(lock_file, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"{path} is in use by another run. Wait for it, or give another `workdir`.") from None
    except OSError as error:
        raise UserError(f"`workdir={path}` cannot be written to as a folder: {error.strerror}.") from None
    try:
        yield
    finally:
        if not (path / RUN).exists():  # refused before it began: leave nothing behind
            with suppress(OSError):
                lock_file.unlink()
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
    found = {blob.relative_to(url): blob for blob in buckets.list_blobs(url)}
    for name, blob in found.items():
        first, *rest = name.split("/")
        if RUN not in found:
            (copy / first).mkdir(exist_ok=True)
        elif name in _READ_BACK or (first == CHECKPOINTS and len(rest) == 1):
            blob.download(copy / name)
        elif first == CHECKPOINTS:
            (copy / first / rest[0]).mkdir(parents=True, exist_ok=True)


class _Uploader:
    """Uploads the files of a copy that have changed since it last did. It deletes no object."""

    def __init__(self, url: str, copy: Path, lock: BucketLock) -> None:
        self.url = url
        self.copy = copy
        self.lock = lock
        self.sent = self._files()

    def __call__(self) -> None:
        self.lock.check()
        files = self._files()
        # A model's lmjax.json says that its folder is whole, so it goes last.
        for name in sorted(files, key=lambda name: (name != RUN, name.endswith(DESCRIPTION_FILE))):
            if self.sent.get(name) != files[name]:
                buckets.upload(self.copy / name, f"{self.url}/{name}")
        self.sent = files

    def _files(self) -> dict[str, tuple[int, int]]:
        stats = {path.relative_to(self.copy).as_posix(): path.stat() for path in self.copy.rglob("*") if path.is_file()}
        return {name: (stat.st_mtime_ns, stat.st_size) for name, stat in stats.items()}
