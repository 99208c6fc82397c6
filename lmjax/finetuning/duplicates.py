"""Finds the scored examples whose texts were trained on, by hashes of the texts."""

import hashlib
import logging
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

from lmjax.inference.evaluation import Evaluation
from lmjax.tasks.base.task import Task

logger = logging.getLogger(__name__)

_HASH_BYTES = 8


def hash_texts(texts: Sequence[str]) -> bytes:
    """Returns a hash of an example's texts that ignores letter case and white space."""
    normalized = "\n".join(" ".join(text.casefold().split()) for text in texts)
    return hashlib.blake2b(normalized.encode(errors="surrogatepass"), digest_size=_HASH_BYTES).digest()


def pack_hashes(hashes: Iterable[bytes]) -> bytes:
    """Joins the distinct hashes into the bytes that a saved model stores."""
    return b"".join(sorted(set(hashes)))


def unpack_hashes(packed: bytes) -> set[bytes]:
    """Returns the hashes that `pack_hashes` joined."""
    return {packed[start : start + _HASH_BYTES] for start in range(0, len(packed), _HASH_BYTES)}


def record_hashes(task: Task, examples: Iterable[Any], hashes: list[bytes]) -> Iterator[Any]:
    """Streams the examples, and appends the hash of each one's texts to `hashes` on the way."""
    for example in examples:
        texts, _ = task.texts_and_labels(example)
        hashes.append(hash_texts(texts))
        yield example


def count_duplicates(
    evaluation: Evaluation, hashes: Sequence[bytes], trained_hashes: Container[bytes]
) -> dict[str, Any]:
    """Returns the result's `duplicates` and, if there are any, the scores `without_duplicates`.

    `hashes` holds the hash of each of the evaluation's examples.
    """
    task = evaluation.task
    is_duplicate = [text_hash in trained_hashes for text_hash in hashes]
    num_duplicates = sum(task.count_examples(example) for example in compress(evaluation.examples, is_duplicate))
    if not num_duplicates:
        return {"duplicates": 0}
    if all(is_duplicate):
        return {"duplicates": num_duplicates, "without_duplicates": None}

    is_new = [not duplicate for duplicate in is_duplicate]
    new_examples = list(compress(evaluation.examples, is_new))
    new_answers = list(compress(evaluation.answers, is_new))
    scores = Evaluation.from_answers(task, new_examples, new_answers).scores
    scalar_scores = {name: value for name, value in scores.items() if not isinstance(value, dict)}
    return {"duplicates": num_duplicates, "without_duplicates": scalar_scores}


def warn_of_duplicates(result: dict[str, Any], main_scores: Sequence[str]) -> None:
    """Logs how many of the scored examples were trained on, and the main scores of the other examples."""
    if not result.get("duplicates"):
        return
    message = (
        f"{result['duplicates']:,} of the {result['examples']:,} scored examples repeat a text that is trained on."
    )
    scores = result["without_duplicates"]
    if scores:
        listed_scores = ", ".join(f"{name} {scores[name]:.1f}" for name in main_scores)
        message += f" Without them: {listed_scores}."
    logger.warning(message)
