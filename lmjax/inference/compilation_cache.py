"""Keeps JAX's compiled programs on disk, so that a second process need not compile them again."""

import os
from contextlib import suppress

import jax

from lmjax.io.cache import cache_folder

_MIN_SECONDS = 0.2
"""A program that compiles faster than this is not kept."""
_JAX_DEFAULT_MIN_SECONDS = 1.0


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache in lmjax's folder. It leaves alone each setting that the user has made."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = cache_folder() / "compiled"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):  # JAX would warn of that at each compilation.
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if jax.config.values["jax_persistent_cache_min_compile_time_secs"] == _JAX_DEFAULT_MIN_SECONDS:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_SECONDS)
