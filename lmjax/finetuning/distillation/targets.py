"""The teacher's vectors for the training texts. They are computed once, and every student learns from them."""

import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import NamedArrays, batched
from lmjax.common.errors import require
from lmjax.display.progress_bar import ProgressBar
from lmjax.finetuning.distillation.student import Student
from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.io.storage import atomic_write
from lmjax.tasks.base.task import Window

_MAX_BYTES = 1 << 30
_MEASURED_VECTORS = 10_000
_MAX_CHUNK = 2048


@dataclass(frozen=True)
class Targets:
    """Examples, and the teacher's vector for each of them, or for each of their words if it is a tagger."""

    examples: Sequence[Any]
    vectors: Float[np.ndarray, "vector width"]
    """They are float16, to save memory."""
    starts: Int[np.ndarray, " vector"]
    """The character offset, within its example, at which each vector's text or word starts."""
    borders: Int[np.ndarray, " example+1"]
    """The index of each example's first vector, and then the number of vectors."""

    @cached_property
    def scale(self) -> float:
        """The root mean square of the vectors' elements."""
        return float(np.sqrt(np.square(self.vectors[:_MEASURED_VECTORS], dtype=np.float32).mean())) or 1.0

    @cached_property
    def variance(self) -> float:
        """The mean squared error of always giving the mean vector."""
        return float(self.vectors[:_MEASURED_VECTORS].astype(np.float32).var(axis=0).mean()) or 1.0

    def windows(self, teacher: Teacher, student: Student) -> list[Window]:
        """Tokenizes the examples for a student. Where "scored" is true, the feature "target" indexes `vectors`."""
        windows_by_example = (
            windows
            for chunk in batched(self.examples, _MAX_CHUNK)
            for windows in teacher.student_windows(student, chunk)
        )
        return [
            Window(window.text, self._features(window, index, teacher.reads_tokens))
            for index, windows in enumerate(windows_by_example)
            for window in windows
        ]

    def save(self, path: Path) -> None:
        """Writes the arrays, without the examples."""
        with atomic_write(path) as draft, draft.open("wb") as file:
            np.savez(file, vectors=self.vectors, starts=self.starts, borders=self.borders)

    @classmethod
    def load(cls, path: Path, examples: Iterable[Any]) -> "Targets":
        """Reads the arrays that were computed for the first of these examples."""
        with np.load(path) as arrays:
            borders = arrays["borders"]
            return cls(list(islice(examples, len(borders) - 1)), arrays["vectors"], arrays["starts"], borders)

    def _features(self, window: Window, example_index: int, reads_tokens: bool) -> NamedArrays:
        first, end = self.borders[example_index : example_index + 2]
        if not reads_tokens:
            return NamedArrays(segment={"target": first, "scored": np.True_})
        # The tokenizers may differ, so a student's word gets the vector of the teacher's word in which it starts.
        words = self.starts[first:end].searchsorted(window.text.offsets[:, 0], side="right") - 1
        return NamedArrays(token={"target": first + np.maximum(words, 0), "scored": window.features.token["scored"]})


def compute_targets(teacher: Teacher, examples: Iterable[Any], count: int, chunk_size: int, seconds: float) -> Targets:
    """Runs the teacher on up to `count` examples, until the seconds or the memory for its vectors run out."""
    started_at = time.monotonic()
    # The system gives this array memory only as it is filled.
    vectors = np.empty((_MAX_BYTES // (2 * teacher.width), teacher.width), np.float16)
    answered: list[Any] = []
    starts = []
    borders = [0]
    with closing(ProgressBar("0 texts")) as bar:
        for chunk in batched(islice(examples, count), min(chunk_size, _MAX_CHUNK)):
            is_full = False
            for example, computed in zip(chunk, teacher.compute_vectors(chunk), strict=True):
                end = borders[-1] + len(computed.vectors)
                is_full = end > len(vectors)
                if is_full:
                    break
                vectors[borders[-1] : end] = computed.vectors
                answered.append(example)
                starts.append(computed.starts)
                borders.append(end)
            share_of_time = (time.monotonic() - started_at) / max(seconds, 1e-9)
            share_done = max(share_of_time, len(answered) / count, borders[-1] / len(vectors))
            bar.update(min(share_done, 1.0), f"{len(answered):,} texts")
            if is_full or share_of_time >= 1:
                break
    require(answered, "A text of `data` has too many words to keep in memory. Split it into paragraphs.")
    return Targets(answered, vectors[: borders[-1]], np.concatenate(starts), np.array(borders))
