"""Saves matplotlib figures that show a user's words, in whatever script those are written."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lmjax.io.storage import atomic_write

logger = logging.getLogger(__name__)

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
# The starts of the names of Linux's, macOS's and Windows's fonts for the scripts that matplotlib's own font lacks.
_FALLBACK_FONTS = (
    "Noto Sans",
    "Droid Sans Fallback",
    "WenQuanYi",
    "Arial Unicode",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
    "Leelawadee UI",
)


@contextmanager
def picture_file(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the keywords for `savefig` that write `path` atomically, in the format that its suffix names.

    A figure made within the block takes the letters that its font lacks from other installed fonts.
    """
    import matplotlib
    from matplotlib.font_manager import fontManager

    fallbacks = sorted(name for name in fontManager.get_font_names() if name.startswith(_FALLBACK_FONTS))
    fonts = matplotlib.rc_context({"font.family": [*matplotlib.rcParams["font.family"], *fallbacks]})
    with fonts, warnings.catch_warnings(record=True) as caught, atomic_write(path) as partial:
        warnings.simplefilter("always")
        yield {"fname": partial, "format": path.suffix[1:].lower()}
    if any("missing from font" in str(warning.message) for warning in caught):
        logger.warning(
            "The picture's fonts lack some letters. Install Noto Sans for their script, or name a font that has them"
            " as font.family in matplotlibrc."
        )
