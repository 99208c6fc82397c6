"""Estimates the device memory that a traced program needs, without compiling it."""

import math
from collections.abc import Iterable
from typing import Any

from jax.extend.core import Var, jaxprs_in_params


def array_bytes(arrays: Iterable[Any]) -> int:
    """Returns the size of some arrays, which may be abstract. An effect's token has no shape, and takes nothing."""
    return sum(math.prod(x.shape) * getattr(x.dtype, "itemsize", 0) for x in arrays if hasattr(x, "dtype"))


def peak_bytes(jaxpr: Any, weight_count: int = 0) -> int:
    """Returns the most bytes that a jaxpr's results and intermediate arrays take at once, over all devices.

    Each array counts from the operation that makes it to the last that reads it. A compiler that fuses operations
    keeps fewer arrays, so this errs on the high side. The first `weight_count` arguments are weights. What comes
    from them alone is left out, since a smaller batch would not make it smaller.
    """
    last_use = {}
    for number, equation in enumerate(jaxpr.eqns):
        for variable in (*equation.invars, *equation.outvars):
            if isinstance(variable, Var):
                last_use[variable] = number
    for variable in jaxpr.outvars:
        if isinstance(variable, Var):
            last_use[variable] = len(jaxpr.eqns)

    freed_after = [0] * (len(jaxpr.eqns) + 1)
    from_weights = set(jaxpr.invars[:weight_count])
    live = 0
    peak = 0
    for number, equation in enumerate(jaxpr.eqns):
        operands = {variable for variable in equation.invars if isinstance(variable, Var)}
        if operands and operands <= from_weights:
            from_weights.update(equation.outvars)
            continue
        for variable in equation.outvars:
            size = array_bytes([variable.aval])
            live += size
            freed_after[last_use[variable]] += size
        nested_peak = max(map(peak_bytes, jaxprs_in_params(equation.params)), default=0)
        peak = max(peak, live + nested_peak)
        live -= freed_after[number]
    return peak
