"""Chooses the score under which a classifier abstains, so that the answers that it gives have a wanted precision."""

import logging
import math
from collections.abc import Iterable

from lmjax.metrics.calibration import CurvePoint
from lmjax.metrics.classification import percent
from lmjax.metrics.intervals import wilson_interval

logger = logging.getLogger(__name__)

_MAX_SHORTFALL = 2.0
"""By how many points the true precision may plausibly lie under the wanted one."""


def threshold_for_precision(held_out_curve: Iterable[tuple[float, int, int]], precision: float) -> float:
    """Returns the lowest threshold at which the held-out answers support the precision, and logs what to expect.

    If there is none, it warns and returns infinity, so that the model always abstains.
    """
    curve = [CurvePoint(*point) for point in held_out_curve]
    supporting = [point for point in curve if supports_precision(point, precision)]
    if not supporting:
        logger.warning(f"The model abstains on every row. {_why_unsupported(curve, precision)}")
        return math.inf

    best = min(supporting, key=lambda point: point.threshold)
    total = curve[-1].num_answered
    logger.info(
        f"The model abstains under a score of {best.threshold:.3f}. Of {total:,} held-out answers,"
        f" {percent(best.num_answered, total):.0f}% reached it, and"
        f" {percent(best.num_right, best.num_answered):.1f}% of those were right."
    )
    return best.threshold


def supports_precision(point: CurvePoint, precision: float) -> bool:
    """Returns whether the answers were that precise, and are too many for that to have been luck.

    The low end of their 95% interval may be 2 points under the precision, or half of `100 - precision` if that is less.
    """
    shortfall = min(_MAX_SHORTFALL, (100 - precision) / 2)
    lowest_plausible, _ = wilson_interval(point.num_right, point.num_answered)
    return 100 * point.num_right >= precision * point.num_answered and lowest_plausible >= precision - shortfall


def _why_unsupported(curve: list[CurvePoint], precision: float) -> str:
    if not curve:
        return (
            "`precision` needs the held-out answers that `lmjax finetune` saves with a model, and this one has none."
            " Fine-tune it on labelled rows, or leave out `precision`."
        )
    message = f"Its {curve[-1].num_answered:,} held-out answers cannot support `precision={precision:g}`."
    for lower in range(math.ceil(precision) - 1, 1, -1):
        if any(supports_precision(point, lower) for point in curve):
            return f"{message} Ask for {lower} or less, or fine-tune on more rows."
    return f"{message} Fine-tune on more rows."
