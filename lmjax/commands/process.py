"""Settings of the whole process, which the command line makes and `import lmjax` never does."""

import ctypes
import logging
import os
import platform
import sys
import traceback
import warnings
from typing import Any

from lmjax.common.control_codes import escape_control_codes
from lmjax.io.workers import core_count

# The numbers of two of mallopt's parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def keep_freed_memory() -> None:
    """Makes glibc reuse large buffers, which it would otherwise unmap after each step and fault in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def set_up() -> None:
    """Sets up the allocator, the reporting of errors and JAX. It must run before JAX first touches a device."""
    set_up_without_jax()
    set_up_jax()


def set_up_without_jax() -> None:
    """Sets up the allocator and the reporting of errors, which is all that an ONNX model needs."""
    keep_freed_memory()
    _set_up_error_output()


def set_up_jax() -> None:
    """Imports JAX and sets it up. It must run before JAX first touches a device."""
    import jax

    from lmjax.inference.compilation_cache import keep_compiled_programs
    from lmjax.training.hosts import has_tpu
    from lmjax.training.planning.gpu_topologies import allow_missing_gpu

    if not has_tpu():  # libtpu may be installed for `plan`, and would ask a cloud's metadata server where it is.
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    allow_missing_gpu()  # The cuda extra may be installed for `plan` too.
    num_simulated_devices = jax.config.values["jax_num_cpu_devices"]
    if num_simulated_devices > 1:
        # A simulated device blocks a thread in each collective. With one thread each, two collectives deadlock.
        os.environ.setdefault("PJRT_NPROC", str(max(8 * num_simulated_devices, core_count())))
    # glibc reuses large buffers only in the main thread's malloc arena, so a CPU's steps must run on that thread.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    keep_compiled_programs()


def _set_up_error_output() -> None:
    for name in ("absl", "asyncio"):  # Orbax logs each failure that it then raises.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # After an error, a process of loky's removes the workers' semaphores. It would warn of that below the error line.
    warning_filters = [os.environ.get("PYTHONWARNINGS"), "ignore:resource_tracker:UserWarning"]
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, warning_filters))
    sys.unraisablehook = _print_unraisable
    # Other libraries' errors and warnings may quote the user's text too.
    sys.excepthook = _print_traceback
    warnings.showwarning = _print_warning


def _print_traceback(error_class: type[BaseException], error: BaseException, frames: Any) -> None:
    sys.stderr.write(escape_control_codes("".join(traceback.format_exception(error_class, error, frames))))


def _print_warning(message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None) -> None:
    sys.stderr.write(escape_control_codes(warnings.formatwarning(message, category, filename, lineno, line)))


def _print_unraisable(unraisable: Any) -> None:
    """Drops the complaints that each of TensorStore's pending writes makes after a save has failed."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
