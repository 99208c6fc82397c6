"""Gives a run a local folder to write to: its workdir itself, or a temporary copy of the workdir.

The primary host writes to a workdir on a disk directly. For a workdir in a bucket, it writes to a copy and uploads
that. Every other host writes to a copy that is thrown away. Checkpoints never pass through a copy.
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

_LOCK_FILE = ".lock"
_FILES_TO_RESUME = (RUN, RESULT, METRICS_FILE, f"{MODEL}/{DESCRIPTION_FILE}")


class LocalFolder(NamedTuple):
    """A workdir, and the folder on this machine's disk that stands for it."""

    name: str
    """The workdir's path or URL."""
    path: Path
    """The workdir itself, or a copy of it."""
    publish: Callable[[], None] = lambda: None
    """Uploads the changes to `path`, if the workdir is in a bucket."""


@contextmanager
def open_folder(name: str) -> Iterator[LocalFolder]:
    """Opens a workdir on a disk or in a bucket. The primary host locks it, so that a second run there is refused."""
    open_workdir = _open_bucket if buckets.is_remote(name) else _open_on_disk
    with open_workdir(name) as folder:
        require(
            hosts.is_primary() or (folder.path / RUN).exists(),
            f"`workdir={folder.name}` is not shared by the hosts. Give a shared folder or a gs:// URL.",
        )
        yield folder


@contextmanager
def _open_on_disk(name: str) -> Iterator[LocalFolder]:
    path = Path(name).expanduser()
    if hosts.is_primary():
        with _lock_on_disk(path):
            yield LocalFolder(str(path), path)
        return
    with _scratch_folder(path.name) as copy:
        _copy_files_to_resume(path, copy)
        yield LocalFolder(str(path), copy)


@contextmanager
def _open_bucket(name: str) -> Iterator[LocalFolder]:
    url = name.rstrip("/")
    with ExitStack() as stack:
        copy = stack.enter_context(_scratch_folder(Path(url).name))
        if not hosts.is_primary():
            _download_files_to_resume(url, copy)
            yield LocalFolder(url, copy)
            return
        lock = stack.enter_context(BucketLock(url))
        _download_files_to_resume(url, copy)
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
def _lock_on_disk(path: Path) -> Iterator[None]:
    """Locks a folder on a disk. The system releases the lock when its process ends, however that happens."""
    existed = path.exists()
    lock_file = path / _LOCK_FILE
    is_users_file = lock_file.is_file() and lock_file.stat().st_size > 0 and not (path / RUN).exists()
    require(
        not is_users_file, f"`workdir={path}` holds {_LOCK_FILE}, which a run would overwrite. Give another folder."
    )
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
        if not (path / RUN).exists():  # The run was refused before it began, and leaves nothing behind.
            with suppress(OSError):
                lock_file.unlink()
                if not existed:
                    path.rmdir()
        lock.release()


def _copy_files_to_resume(workdir: Path, copy: Path) -> None:
    """Copies the files that a run reads back, among them the tokenizer and the description beside the checkpoints."""
    sources = [workdir / name for name in _FILES_TO_RESUME]
    sources += (workdir / CHECKPOINTS).glob("[!.]*")
    for source in filter(Path.is_file, sources):
        target = copy / source.relative_to(workdir)
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(source, target)


def _download_files_to_resume(url: str, copy: Path) -> None:
    """Downloads the files that a run reads back. An empty folder stands for what must only exist, like a checkpoint."""
    blobs = {blob.relative_to(url): blob for blob in buckets.list_blobs(url)}
    for name, blob in blobs.items():
        top_folder, *inner_parts = name.split("/")
        is_beside_checkpoints = top_folder == CHECKPOINTS and len(inner_parts) == 1
        if RUN not in blobs:
            (copy / top_folder).mkdir(exist_ok=True)
        elif name in _FILES_TO_RESUME or is_beside_checkpoints:
            blob.download(copy / name)
        elif top_folder == CHECKPOINTS:
            (copy / CHECKPOINTS / inner_parts[0]).mkdir(parents=True, exist_ok=True)


class _Uploader:
    """A callable that uploads the files of a copy that have changed since its last call. It deletes no object."""

    def __init__(self, url: str, copy: Path, lock: BucketLock) -> None:
        self.url = url
        self.copy = copy
        self.lock = lock
        self.uploaded_versions = self._file_versions()

    def __call__(self) -> None:
        self.lock.check()
        versions = self._file_versions()
        # run.json goes first, as it claims the folder. A model's lmjax.json goes last, as it says the model is whole.
        for name in sorted(versions, key=lambda name: (name != RUN, name.endswith(DESCRIPTION_FILE))):
            if self.uploaded_versions.get(name) != versions[name]:
                buckets.upload(self.copy / name, f"{self.url}/{name}")
        self.uploaded_versions = versions

    def _file_versions(self) -> dict[str, tuple[int, int]]:
        """Returns each file's modification time and size, by its relative path."""
        versions = {}
        for path in filter(Path.is_file, self.copy.rglob("*")):
            stat = path.stat()
            versions[path.relative_to(self.copy).as_posix()] = (stat.st_mtime_ns, stat.st_size)
        return versions
