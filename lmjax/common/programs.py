"""Shares compiled programs between the runs and the models of one process.

`jax.jit` knows a function by its identity, so it compiles again for each new closure, such as the step of each fold
of a cross-validation. Here a program is known by its lowered text, which says all that it computes.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.sharding import Mesh

_MAX_PROGRAMS = 32
_MAX_TEXT_LENGTH = 8 << 20
"""A longer text has large arrays in it as constants, which the cache would keep alive."""
_UNCACHEABLE_MARKERS = ("callback", "jax.const")
"""A text with one of these refers to a Python function or to an array that it does not spell out."""

_programs: OrderedDict[Hashable, jax.stages.Compiled] = OrderedDict()
"""The program that was used last is at the end."""
_lock = threading.Lock()


class SharedJit:
    """Like `jax.jit`, but it reuses a program that any equal function of this process has compiled."""

    def __init__(self, function: Callable[..., Any], mesh: Mesh | None = None, **jit_options: Any) -> None:
        """`mesh` is needed if the function itself shards arrays. There can be no static arguments."""
        # Without its unused arguments, a program's text would not tell which of the caller's arguments it reads.
        self._jitted = jax.jit(function, keep_unused=True, **jit_options)
        self._mesh = mesh
        self._compiler_options = tuple(jit_options.get("compiler_options", {}).items())
        self._programs_by_signature: dict[Hashable, jax.stages.Compiled] = {}

    def __call__(self, *arguments: Any) -> Any:
        signature = _signature(arguments)
        if signature not in self._programs_by_signature:
            self._programs_by_signature[signature] = self.compile(*arguments)
        return self._programs_by_signature[signature](*arguments)

    def trace(self, *arguments: Any) -> jax.stages.Traced:
        """Traces the function for arrays or their shapes."""
        return self._jitted.trace(*arguments)

    def compile(self, *arguments: Any) -> jax.stages.Compiled:
        """Returns the program for arrays or their shapes. It is compiled unless the process still has it."""
        lowered = self.trace(*arguments).lower()
        text = lowered.as_text()
        if len(text) > _MAX_TEXT_LENGTH or any(mark in text for mark in _UNCACHEABLE_MARKERS):
            return lowered.compile()

        # The text names neither the devices nor the trees that hold the arrays.
        text_hash = hashlib.sha256(text.encode()).digest()
        key = (text_hash, self._mesh, _signature(arguments), lowered.out_tree, self._compiler_options)
        with _lock:
            program = _programs.get(key)
        if program is None:
            program = lowered.compile()
        _remember(key, program)
        return program


def _remember(key: Hashable, program: jax.stages.Compiled) -> None:
    with _lock:
        _programs[key] = program
        _programs.move_to_end(key)
        if len(_programs) > _MAX_PROGRAMS:
            _programs.popitem(last=False)


def _signature(arguments: Any) -> Hashable:
    """Returns what a function is compiled for: the arguments' tree, types and shardings, and the matmul precision."""
    leaves, tree = jax.tree.flatten(arguments)
    arrays = tuple((jax.typeof(leaf), getattr(leaf, "sharding", None)) for leaf in leaves)
    return tree, arrays, jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
