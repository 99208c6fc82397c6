"""Holds what the file readers of one command share: the version of their rules, and a record of skipped data."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

logger = logging.getLogger(__name__)

RULES_VERSION = 2
"""The version of the rules by which files become examples. `run.json` records it."""

_MAX_PLACES_SHOWN = 3


class SkipReason(NamedTuple):
    """A reason for which a part of the user's data is not used."""

    key: str
    """The name under which a command's result counts it in "left_out", such as "empty_text"."""
    description: str
    """What is left out, in the plural, such as "rows whose text is empty"."""


EMPTY_TEXT = SkipReason("empty_text", "rows whose text is empty")


@dataclass
class ReadingContext:
    """The version of the rules by which files are read, and a record of the rows and files that were skipped.

    One object is passed to every reader that a command calls. Readers report what they skip with `record_skip`.
    """

    rules_version: int = RULES_VERSION
    """A resumed run keeps the version that it began with, so that it goes on with the same examples."""
    _places: dict[SkipReason, dict[str, None]] = field(default_factory=dict)

    @property
    def uses_v1_rules(self) -> bool:
        """Whether the files must give the examples that lmjax's first release made of them, to resume its run."""
        return self.rules_version == 1

    def record_skip(self, reason: SkipReason, where: str) -> None:
        """Records a skipped row or file, such as "train.csv, line 7". It counts once, however often it is read."""
        self._places.setdefault(reason, {})[where] = None

    def counts(self) -> dict[str, int]:
        """Returns how many places were skipped for each reason, which a result reports under "left_out"."""
        counts: Counter[str] = Counter()
        for reason, places in self._places.items():
            counts[reason.key] += len(places)  # Reasons that differ only in their wording share a key.
        return dict(counts)

    def places(self, reason: SkipReason) -> list[str]:
        """Returns every place that was skipped for one reason."""
        return list(self._places.get(reason, ()))

    def warn(self) -> None:
        """Logs one warning for each reason, with the first places that it applies to."""
        for reason, places in self._places.items():
            shown = "; ".join(islice(places, _MAX_PLACES_SHOWN))
            if len(places) > _MAX_PLACES_SHOWN:
                shown += f"; and {len(places) - _MAX_PLACES_SHOWN:,} more"
            logger.warning(f"Left out, {reason.description} ({len(places):,}): {shown}.")
