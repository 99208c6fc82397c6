"""Marks the functions for which other runtimes have an operator of their own, such as layer norm and attention.

A marked function runs as it is written, so the mark changes no program that JAX compiles. Only while a model is traced
for export does each call become a single equation of the jaxpr, which the exporter replaces by that operator.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec

import jax
import numpy as np
from jax.extend.core import Primitive

from lmjax.common.arrays import Array

Arguments = ParamSpec("Arguments")

_are_kept_whole = ContextVar("operators_are_kept_whole", default=False)

OPERATOR = Primitive("lmjax_operator")
"""The primitive that stands for one call of a marked function. Its inputs are the call's arrays.

Its parameters are the marked `function`, the shape and dtype of the `result`, and `arguments`. The last is a function
that takes one value for each input, and returns the call's args and kwargs with those values in place of the arrays.
"""
OPERATOR.def_abstract_eval(lambda *inputs, function, arguments, result: result)


@contextmanager
def keep_operators_whole() -> Iterator[None]:
    """Within this block, tracing a call of a marked function gives one equation."""
    token = _are_kept_whole.set(True)
    try:
        yield
    finally:
        _are_kept_whole.reset(token)


def operator(function: Callable[Arguments, Array]) -> Callable[Arguments, Array]:
    """Marks a function. It needs a rule in `interop/onnx/layers.py`, where its result is taken to be float32."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Array:
        if not _are_kept_whole.get():
            return function(*args, **kwargs)
        arrays = [value for value in (*args, *kwargs.values()) if _is_array(value)]
        blank_args = [_ARRAY if _is_array(value) else value for value in args]
        blank_kwargs = {name: _ARRAY if _is_array(value) else value for name, value in kwargs.items()}
        arguments = partial(_fill_in, blank_args, blank_kwargs)

        def run(*inputs: Array) -> Array:
            args, kwargs = arguments(*inputs)
            return function(*args, **kwargs)

        (result,) = jax.make_jaxpr(run)(*arrays).out_avals
        return OPERATOR.bind(*arrays, function=call, arguments=arguments, result=result)

    return call


_ARRAY = object()
"""The placeholder for an array among a call's arguments."""


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def _fill_in(args: list[Any], kwargs: dict[str, Any], *inputs: Any) -> tuple[list[Any], dict[str, Any]]:
    remaining = iter(inputs)
    args = [next(remaining) if value is _ARRAY else value for value in args]
    kwargs = {name: next(remaining) if value is _ARRAY else value for name, value in kwargs.items()}
    return args, kwargs
