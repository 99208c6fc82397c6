"""Counting a program's matrix products."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr


def matmul_flops(function: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """Over all devices, with each loop's body counted as often as it runs; and with it counted once, as XLA does."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return _count(jaxpr, True), _count(jaxpr, False)


def _count(jaxpr: Jaxpr, loops: bool) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        name, settings = equation.primitive.name, equation.params
        if name == "dot_general":
            left, result = (x.aval.shape for x in (equation.invars[0], equation.outvars[0]))  # type: ignore[attr-defined]
            total += 2 * math.prod(result) * math.prod(left[axis] for axis in settings["dimension_numbers"][0][0])
        inner = (getattr(value, "jaxpr", value) for value in settings.values())
        times = settings["length"] if name == "scan" and loops else 1
        total += times * sum(_count(x, loops) for x in inner if isinstance(x, Jaxpr))
    return total
