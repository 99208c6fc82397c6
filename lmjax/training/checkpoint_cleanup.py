"""Decides which checkpoints may be deleted. Orbax removes whole folders, with anything that a user has put in them."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from etils import epath

from lmjax.io import buckets

logger = logging.getLogger(__name__)

_COMMIT_FILE = "commit_success.txt"
_ORBAX_FILE = re.compile(
    r"""
    ((params|optimizer|carry|best|progress)/(ocdbt\.process_\d+/)?)?
    (_[A-Z_]+ | _sharding | commit_success\.txt | manifest\.ocdbt | array_metadatas/process_\d+ | d/[0-9a-f]+)
    | progress/metadata
    """,
    re.VERBOSE,
)


class KeepNewestAndUsersFiles:
    """Orbax's policy of which checkpoints to keep: the newest few, and any that holds a file of the user's."""

    def __init__(self, folder: epath.Path, newest: int) -> None:
        self._folder = folder
        self._newest = newest
        self._reported: set[int] = set()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Returns whether to keep each of the checkpoints, which come oldest first."""
        steps = [checkpoint.step for checkpoint in checkpoints]
        return [step in steps[-self._newest :] or self._holds_users_file(step) for step in steps]

    def _holds_users_file(self, step: int) -> bool:
        folder = self._folder / str(step)
        foreign = [name for name in buckets.Directory(str(folder)).paths() if not _ORBAX_FILE.fullmatch(name)]
        if foreign and step not in self._reported:
            self._reported.add(step)
            logger.info(f"{folder} is not deleted, because lmjax did not write its {foreign[0]}.")
        return bool(foreign)


def clear_unfinished_uploads(url: str) -> None:
    """Deletes the checkpoints that killed runs began in a bucket. One with a file of the user's is moved aside.

    Orbax's own clean-up would delete every folder that has no commit file, whatever its name.
    """
    by_step = defaultdict(list)
    for path in buckets.Directory(url).paths():
        step, _, name = path.partition("/")
        if step.isdecimal() and name:
            by_step[step].append(name)
    workdir, _, checkpoints = url.rpartition("/")
    for step, names in by_step.items():
        if _COMMIT_FILE in names:
            continue
        if all(map(_ORBAX_FILE.fullmatch, names)):
            buckets.delete(buckets.Blob(f"{url}/{step}/{name}") for name in names)
        else:
            aside = buckets.Directory(workdir).move_aside(f"{checkpoints}/{step}", "damaged")
            logger.warning(f"{url}/{step} is an incomplete checkpoint. It is moved to {aside}.")
