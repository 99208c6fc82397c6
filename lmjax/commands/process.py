"""Settings of the whole process. The commands make them; `import lmjax` never does."""

import ctypes
import logging
import os
import platform
import sys
import traceback
import warnings
from typing import Any

import jax

from lmjax.common.control_codes import escape_control_codes
from lmjax.io.cache import cache_folder
from lmjax.io.workers import core_count
from lmjax.training.hosts import has_tpu
from lmjax.training.planning.gpu_topologies import allow_missing_gpu

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Has glibc reuse large buffers. It otherwise unmaps them after each step, and every page faults in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def set_up() -> None:
    """Must run before JAX first touches a device."""
    keep_freed_memory()
    if not has_tpu():  # libtpu may be installed for `plan`, and would ask a cloud's metadata server where it is
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    allow_missing_gpu()  # The cuda extra may be installed for `plan` too.
    if (simulated := jax.config.values["jax_num_cpu_devices"]) > 1:
        # A simulated device blocks a thread in each collective. With one thread each, two collectives deadlock.
        os.environ.setdefault("PJRT_NPROC", str(max(8 * simulated, core_count())))
    # Only the main thread's arena keeps large buffers, so a CPU's steps must be run from that thread.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    for name in ("absl", "asyncio"):  # Orbax logs each failure that it then raises
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _report
    # Other libraries' errors and warnings may quote the user's text too.
    sys.excepthook = _print_traceback
    warnings.showwarning = _print_warning


def _print_traceback(kind: type[BaseException], error: BaseException, frames: Any) -> None:
    sys.stderr.write(escape_control_codes("".join(traceback.format_exception(kind, error, frames))))


def _print_warning(message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None) -> None:
    sys.stderr.write(escape_control_codes(warnings.formatwarning(message, category, filename, lineno, line)))


def _report(fault: Any) -> None:
    """After a failed save, each of TensorStore's other writes complains that Orbax has stopped listening."""
    if str(fault.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(fault)
