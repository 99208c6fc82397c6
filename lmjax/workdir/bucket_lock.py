"""A lock on a folder in a bucket, where no system releases it for a process that was killed.

The holder keeps an object of its own under `.locks/`, and rewrites it every few seconds. A newcomer watches any such
object: if it changes its holder is alive, and if it does not, it is removed. No two machines' clocks are compared.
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
        self._own = buckets.Blob(f"{folder}/.locks/{uuid.uuid4().hex}")
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "BucketLock":
        while True:
            self._wait_for_others()
            self._renew()
            # A bucket's listings are consistent. So of two that write at once, at least one sees the other here.
            if not self._others():
                break
            buckets.delete([self._own])
            time.sleep(random.uniform(0, RENEWAL_SECONDS))
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(OSError):  # It then expires.
            buckets.delete([self._own])

    def check(self) -> None:
        """Raises if this process was silent for so long that another took the lock."""
        if self._own.url not in {blob.url for blob in self._all()}:
            raise RunError(f"Another run has taken over {self._folder}, so this one stops.")

    def _all(self) -> set[buckets.Blob]:
        found = buckets.list_blobs(f"{self._folder}/.locks")
        return {blob for blob in found if re.fullmatch("[0-9a-f]{32}", blob.name)}

    def _others(self) -> set[buckets.Blob]:
        return {blob for blob in self._all() if blob.url != self._own.url}

    def _wait_for_others(self) -> None:
        """Returns once the others' objects are gone, and removes those that expire."""
        watched = self._others()
        if watched:
            logger.info(f"{self._folder} is locked. Waiting up to {EXPIRY_SECONDS:g} s to see if its run is alive.")
        deadline = time.monotonic() + EXPIRY_SECONDS
        while watched and time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 5)
            current = self._others()
            require(  # Blobs are equal only if their checksums are.
                current <= watched, f"{self._folder} is in use by another run. Wait for it, or give another `workdir`."
            )
            watched = current
        with suppress(OSError):  # Another newcomer may have removed them first.
            buckets.delete(watched)

    def _renew(self) -> None:
        buckets.write(self._own.url, uuid.uuid4().hex.encode())

    def _keep_renewing(self) -> None:
        with suppress(RunError):  # The run learns of it from its own `check`.
            while not self._released.wait(RENEWAL_SECONDS):
                with suppress(OSError):  # The next attempt may get through.
                    self.check()
                    self._renew()
