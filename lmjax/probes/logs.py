"""What the probes log: their progress, and tables of scores."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from lmjax.display.console import log_table

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 15


def with_progress(items: Iterable[T], total: int, noun: str) -> Iterator[T]:
    """Yields the items, and now and then logs a line such as "120 of 800 sentences"."""
    last_logged = time.monotonic()
    for done, item in enumerate(items, 1):
        if time.monotonic() - last_logged > _SECONDS_BETWEEN_LINES:
            last_logged = time.monotonic()
            logger.info(f"{done:,} of {total:,} {noun}")
        yield item


def log_scores(
    heading: str, groups: Mapping[str, Mapping[str, Any]], overall: Mapping[str, Any], columns: Sequence[str]
) -> None:
    """Logs a table with a row for each group's scores, and a last row "all". `heading` heads the groups' names."""
    rows = []
    for name, scores in [*groups.items(), ("all", overall)]:
        rows.append([name, *(scores[column] for column in columns)])
    log_table([heading, *columns], rows)
