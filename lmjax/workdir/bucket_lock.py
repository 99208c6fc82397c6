"""A lock on a folder in a bucket, where no operating system releases the lock of a process that was killed.

The holder writes a lock file with a random name under ".locks/", and rewrites it every few seconds as a heartbeat. A
second process watches the lock files that it finds. If one changes, its holder is alive. If none does, they have
expired and are deleted. No two machines' clocks are compared.
"""

import logging
import random
import re
import threading
import time
import uuid
from contextlib import suppress

from lmjax.common.errors import RunError, require
from lmjax.io import buckets

logger = logging.getLogger(__name__)

RENEWAL_SECONDS = 5.0
EXPIRY_SECONDS = 30.0


class BucketLock:
    """Acquires the lock on entering a `with` block, or raises a `UserError` if a living process holds it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock_file = buckets.Blob(f"{folder}/.locks/{uuid.uuid4().hex}")
        self._released = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, daemon=True)

    def __enter__(self) -> "BucketLock":
        while True:
            self._wait_for_other_locks()
            self._write_lock_file()
            # A bucket's listings are consistent. So of two that write at once, at least one sees the other here.
            if not self._other_lock_files():
                break
            buckets.delete([self._lock_file])
            time.sleep(random.uniform(0, RENEWAL_SECONDS))
        self._heartbeat_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heartbeat_thread.join()
        with suppress(OSError):  # A lock file that cannot be deleted will expire.
            buckets.delete([self._lock_file])

    def check(self) -> None:
        """Raises a `RunError` if this process missed its heartbeats for so long that another took the lock."""
        if self._lock_file.url not in {blob.url for blob in self._lock_files()}:
            raise RunError(f"Another run has taken over {self._folder}, so this one stops.")

    def _lock_files(self) -> set[buckets.Blob]:
        blobs = buckets.list_blobs(f"{self._folder}/.locks")
        return {blob for blob in blobs if re.fullmatch("[0-9a-f]{32}", blob.name)}

    def _other_lock_files(self) -> set[buckets.Blob]:
        return {blob for blob in self._lock_files() if blob.url != self._lock_file.url}

    def _wait_for_other_locks(self) -> None:
        """Returns once other processes' lock files are gone or have expired. A heartbeat raises a `UserError`."""
        watched = self._other_lock_files()
        if watched:
            logger.info(f"{self._folder} is locked. Waiting up to {EXPIRY_SECONDS:g} s to see if its run is alive.")
        deadline = time.monotonic() + EXPIRY_SECONDS
        while watched and time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 5)
            current = self._other_lock_files()
            require(  # A rewritten lock file has a new checksum, and so is a new `Blob`.
                current <= watched, f"{self._folder} is in use by another run. Wait for it, or give another `workdir`."
            )
            watched = current
        with suppress(OSError):  # Another waiting process may have deleted them first.
            buckets.delete(watched)

    def _write_lock_file(self) -> None:
        buckets.write(self._lock_file.url, uuid.uuid4().hex.encode())

    def _send_heartbeats(self) -> None:
        with suppress(RunError):  # The run learns of a lost lock when it calls `check` itself.
            while not self._released.wait(RENEWAL_SECONDS):
                with suppress(OSError):  # The next attempt may get through.
                    self.check()
                    self._write_lock_file()
