"""Finds the scored examples whose texts were trained on, by hashes of the texts."""

import hashlib
import logging
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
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

    def score(is_new: Sequence[bool]) -> dict[str, Any]:
        examples = list(compress(evaluation.examples, is_new))
        answers = list(compress(evaluation.answers, is_new))
        scores = Evaluation.from_answers(task, examples, answers).scores
        return {name: value for name, value in scores.items() if not isinstance(value, dict)}

    return score_without_duplicates(is_duplicate, score) | {"duplicates": num_duplicates}


def score_without_duplicates(
    is_duplicate: Sequence[bool], score: Callable[[Sequence[bool]], dict[str, Any]]
) -> dict[str, Any]:
    """Counts the `duplicates` and, if there are any, has `score` score the other examples, which it gets as a mask."""
    if not any(is_duplicate):
        return {"duplicates": 0}
    scores = None
    if not all(is_duplicate):
        scores = score([not duplicate for duplicate in is_duplicate])
    return {"duplicates": sum(is_duplicate), "without_duplicates": scores}


def warn_of_duplicates(result: dict[str, Any], main_scores: Sequence[str], unit: str = "examples") -> None:
    """Logs how many of the scored examples were trained on, and the main scores of the others.

    `unit` is the name under which the result counts all that was scored.
    """
    if not result.get("duplicates"):
        return
    message = f"{result['duplicates']:,} of the {result[unit]:,} scored {unit} repeat a text that is trained on."
    scores = result["without_duplicates"]
    if scores:
        listed_scores = ", ".join(f"{name} {scores[name]:.1f}" for name in main_scores)
        message += f" Without them: {listed_scores}."
    logger.warning(message)
