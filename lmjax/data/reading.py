"""One command's reading of its files: the rules that it follows, and what it leaves out."""

import logging
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

logger = logging.getLogger(__name__)

RULES_VERSION = 2
"""The version of the rules by which files become examples. `run.json` records it."""

_SHOWN_PLACES = 3


class SkipReason(NamedTuple):
    """A reason for which a part of the user's data is not used."""

    key: str
    """Its name under `left_out` in a result, such as `empty_text`."""
    description: str
    """What is left out, in the plural, such as "rows whose text is empty"."""


EMPTY_TEXT = SkipReason("empty_text", "rows whose text is empty")


@dataclass
class ReadingContext:
    """The version of the rules by which files are read, and a count of the rows and files that were left out.

    One object is passed to every reader that a command calls. Readers report what they skip with `leave_out`.
    """

    rules_version: int = RULES_VERSION
    """A resumed run keeps the version that it began with, so that it goes on with the same examples."""
    _places: dict[SkipReason, dict[str, None]] = field(default_factory=dict)

    @property
    def uses_v1_rules(self) -> bool:
        """Whether the files must give the examples that lmjax's first release made of them."""
        return self.rules_version == 1

    def record_skip(self, omission: SkipReason, where: str) -> None:
        """Counts a row or a file, named as "train.csv, line 7". It counts once, however often its file is read."""
        self._places.setdefault(omission, {})[where] = None

    def counts(self) -> dict[str, int]:
        """Gives how many places were left out for each reason, which a result reports under `left_out`."""
        return {omission.key: len(places) for omission, places in self._places.items()}

    def places(self, omission: SkipReason) -> list[str]:
        """Gives every place that was left out for one reason."""
        return list(self._places.get(omission, ()))

    def warn(self) -> None:
        """Logs one warning for each reason, with the first places that it applies to."""
        for omission, places in self._places.items():
            shown = "; ".join(islice(places, _SHOWN_PLACES))
            if len(places) > _SHOWN_PLACES:
                shown += f"; and {len(places) - _SHOWN_PLACES:,} more"
            logger.warning(f"Left out, {omission.description} ({len(places):,}): {shown}.")
