"""Finds the scored examples whose texts were trained on."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lmjax.tasks.task import Task

logger = logging.getLogger(__name__)

_KEY_BYTES = 8


def text_key(texts: Sequence[str]) -> bytes:
    """A hash that is the same for duplicates, whose texts differ at most in letter case and white space."""
    plain = "\n".join(" ".join(text.casefold().split()) for text in texts)
    return hashlib.blake2b(plain.encode(errors="surrogatepass"), digest_size=_KEY_BYTES).digest()


def joined_keys(keys: Iterable[bytes]) -> bytes:
    """Joins the distinct hashes into the bytes that a saved model stores."""
    return b"".join(sorted(set(keys)))


def split_keys(stored: bytes) -> set[bytes]:
    """Gives back the hashes that `joined_keys` joined."""
    return {stored[start : start + _KEY_BYTES] for start in range(0, len(stored), _KEY_BYTES)}


def recording_keys(task: Task, examples: Iterable[Any], keys: list[bytes]) -> Iterator[Any]:
    """Streams the examples, and appends the hash of each one's texts to `keys` on the way."""
    for example in examples:
        texts, _ = task.census(example)
        keys.append(text_key(texts))
        yield example


def warn_of_duplicates(scores: dict[str, Any], main_scores: Sequence[str]) -> None:
    """Says how many of the scored examples were trained on, and what the others score."""
    if not scores.get("duplicates"):
        return
    message = (
        f"{scores['duplicates']:,} of the {scores['examples']:,} scored examples repeat a text that is trained on."
    )
    if others := scores["without_duplicates"]:
        message += " Without them: " + ", ".join(f"{name} {others[name]:.1f}" for name in main_scores) + "."
    logger.warning(message)
