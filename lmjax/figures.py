"""Saving pictures that show a user's words."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lmjax.storage import staged

logger = logging.getLogger(__name__)

PICTURES = (".png", ".svg", ".pdf")


@contextmanager
def picture_file(path: Path) -> Iterator[dict[str, Any]]:
    """Gives `savefig` its file and the format that the suffix names, and warns once of letters that the font lacks."""
    with warnings.catch_warnings(record=True) as caught, staged(path) as draft:
        warnings.simplefilter("always")
        yield {"fname": draft, "format": path.suffix[1:].lower()}
    if any("missing from font" in str(warning.message) for warning in caught):
        logger.warning("The picture's font lacks some letters. Name one that has them as font.family in matplotlibrc.")
