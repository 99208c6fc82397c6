"""Counts the floating-point operations (FLOPs) of a function's matrix products, without compiling it."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr


def matmul_flops(function: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """Returns two totals over all devices: with every iteration of each loop, and with only one, as XLA counts."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    live_jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return _count(live_jaxpr, all_iterations=True), _count(live_jaxpr, all_iterations=False)


def _count(jaxpr: Jaxpr, all_iterations: bool) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            total += _dot_flops(equation)
        iterations = 1
        if equation.primitive.name == "scan" and all_iterations:
            iterations = equation.params["length"]
        for value in equation.params.values():
            body = getattr(value, "jaxpr", value)
            if isinstance(body, Jaxpr):
                total += iterations * _count(body, all_iterations)
    return total


def _dot_flops(equation: JaxprEqn) -> int:
    lhs: Any = equation.invars[0].aval
    result: Any = equation.outvars[0].aval
    (contracted_axes, _), _ = equation.params["dimension_numbers"]
    return 2 * math.prod(result.shape) * math.prod(lhs.shape[axis] for axis in contracted_axes)
