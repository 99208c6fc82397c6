"""Applies `top_k` and `precision`, which change what a classifier answers but not what its model computes."""

import copy
from typing import Any, TypeVar

from lmjax.common.errors import require
from lmjax.inference.predictor import Predictor
from lmjax.tasks.base.options import AnswerOptions

AnyPredictor = TypeVar("AnyPredictor", bound=Any)


def with_answer_options(predictor: AnyPredictor, options: AnswerOptions) -> AnyPredictor:
    """Returns a predictor that answers as the options say. It shares the compiled programs of the given one."""
    task = predictor.task.with_answer_options(options)
    require(
        options.top_k is None or not (isinstance(predictor, Predictor) and predictor.head.prompt),
        "This model writes one answer, and gives the other labels no scores."
        " Leave out `top_k`, or fine-tune with `as_text=false`.",
    )
    adapted = copy.copy(predictor)
    adapted.task = task
    return adapted
