"""The limit on a text's tokens: checks of the `max_length` setting, and counts of the texts that are cut at it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lmjax.common.arrays import MIN_ROW_LENGTH
from lmjax.common.errors import require
from lmjax.tasks.base.task import Task
from lmjax.tokenizers.encoding import TokenSequence

logger = logging.getLogger(__name__)


def check_max_length(max_length: int, model_limit: int | None) -> None:
    """Raises an error if a `max_length` is too short for any text, or longer than the encoder can read."""
    require(max_length >= MIN_ROW_LENGTH, f"`max_length` must be {MIN_ROW_LENGTH} or more.")
    if model_limit is not None:
        require(max_length <= model_limit, f"`max_length={max_length}` exceeds the model's {model_limit} tokens.")


@dataclass
class TruncationCounter:
    """Counts the examples that are read, and those of them that lose text at the maximum length."""

    examples: int = 0
    truncated: int = 0

    def add(self, texts: Iterable[TokenSequence]) -> None:
        """Counts one example, given the tokenized text of each of its windows."""
        self.examples += 1
        if any(text.truncated for text in texts):
            self.truncated += 1

    def warn_if_cut(self, max_length: int, task: Task | None = None, remedy: str = "") -> None:
        """Logs a warning if any example was cut. A task words the warning in its own terms."""
        if not self.truncated:
            return
        if task:
            logger.warning(task.truncation_warning(self.truncated, self.examples, max_length, remedy))
            return
        logger.warning(
            f"{self.truncated:,} of {self.examples:,} texts are longer than {max_length} tokens, and were cut.{remedy}"
        )


@contextmanager
def without_truncation_warnings() -> Iterator[None]:
    """Silences `warn_if_cut`, where documents are truncated by design and each batch would warn of that again."""

    def refuse(record: logging.LogRecord) -> bool:
        return False

    logger.addFilter(refuse)
    try:
        yield
    finally:
        logger.removeFilter(refuse)
