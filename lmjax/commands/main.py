"""The entry point of `lmjax COMMAND --flag=value ...`, which prints results as JSON and each error in one line."""

import gc
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from lmjax import __version__
from lmjax.commands.flag_names import spell_flags
from lmjax.commands.registry import COMMANDS, find_command
from lmjax.common.control_codes import escape_control_codes
from lmjax.common.errors import RunError, Stopped, UserError
from lmjax.io.limits import limited

_RUN_ERROR_STATUS = 1
_USER_ERROR_STATUS = 2
_SIGNAL_STATUS_BASE = 128


def main(*command: str) -> NoReturn:
    """Runs the command line of this process, and exits. `command` is for `python -m lmjax.COMMAND`."""
    arguments = [*command, *sys.argv[1:]]
    if len(arguments) > 1:
        _restart_with_huge_pages()
    status = run(arguments, own_process=True)
    if status in (_RUN_ERROR_STATUS, _USER_ERROR_STATUS):
        _exit_at_once(status)
    sys.exit(status)


def run(arguments: Sequence[str], own_process: bool = False) -> int:
    """Runs a command, and returns its exit status. With `own_process`, it may change settings of the whole process."""
    command, *flags = arguments or ["--help"]
    if command in ("-h", "--help", "--help=all", "--help-all"):
        print(_usage())
        return 0
    if command == "--version":
        print(__version__)
        return 0

    respell: Callable[[str], str] = str
    try:
        function, config_class = _import_command(command, own_process)
        respell = partial(spell_flags, config_class=config_class)
        _run_command(command, function, config_class, flags, own_process)
    except Stopped as stop:
        with suppress(OSError):  # After SIGHUP the terminal may be gone.
            print(respell(str(stop)), file=sys.stderr)
        return _SIGNAL_STATUS_BASE + stop.signal
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _SIGNAL_STATUS_BASE + signal.SIGINT
    except BrokenPipeError:  # The reader has all that it wants, as in `lmjax predict | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except UserError as error:
        _print_error(respell(str(error)))
        return _USER_ERROR_STATUS
    except (RunError, OSError) as error:
        _print_error(respell(str(error)))
        return _RUN_ERROR_STATUS
    return 0


def _usage() -> str:
    commands = "\n".join(f"  {name:<11}{command.summary}" for name, command in COMMANDS.items())
    return f"usage: lmjax COMMAND [--flag=value ...]\n\n{commands}\n\n`lmjax COMMAND --help` lists a command's flags."


def _import_command(command: str, own_process: bool) -> tuple[Callable[[Any], Any], type]:
    if command not in COMMANDS:
        raise UserError(f"{command!r} is not a command. Choose from: {', '.join(COMMANDS)}.")
    if not own_process:
        return find_command(command)
    with _importing():
        from lmjax.commands import process

        process.set_up_without_jax()
        if not COMMANDS[command].runs_onnx:
            process.set_up_jax()
        return find_command(command)


def _set_up_jax_unless_onnx(config: Any) -> None:
    """Sets up JAX for a command that runs ONNX models too, unless its models are all local ONNX folders."""
    from lmjax.commands import process
    from lmjax.inference.onnx_loading import is_onnx_folder

    names = [config.model, getattr(config, "reranker", None)]
    if not all(is_onnx_folder(Path(name).expanduser()) for name in names if name and name.lower() != "bm25"):
        with _importing():
            process.set_up_jax()
            import_module("lmjax.inference.jax_backend")


@contextmanager
def _importing() -> Iterator[None]:
    """Spares the garbage collector the objects that imports create, which are never freed."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _run_command(
    command: str, function: Callable[[Any], Any], config_class: type, flags: Sequence[str], own_process: bool
) -> None:
    from lmjax.commands.flags import parse, take_limits
    from lmjax.display.console import show_log

    show_log(partial(spell_flags, config_class=config_class))
    limits, flags = take_limits(flags)
    with limited(**limits):
        config = parse(command, config_class, flags)
        if own_process and COMMANDS[command].runs_onnx:
            _set_up_jax_unless_onnx(config)
        records = function(config)
        if isinstance(records, dict):
            records = [records]
        for record in records:
            print(json.dumps(record))
    sys.stdout.flush()


def _print_error(message: str) -> None:
    print(escape_control_codes(f"error: {message}"), file=sys.stderr)


def _restart_with_huge_pages() -> None:
    """Starts this process again with glibc's huge pages on, which spare large arrays most of their page faults.

    glibc reads the setting only when a process starts. There is no restart under a debugger or a profiler.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    is_run_by_other_module = sys.orig_argv[1:2] == ["-m"] and not sys.orig_argv[2].startswith("lmjax")
    if sys.platform != "linux" or "hugetlb" in tunables or is_run_by_other_module or sys.gettrace():
        return
    env = os.environ | {"GLIBC_TUNABLES": f"{tunables}:glibc.malloc.hugetlb=1".lstrip(":")}
    with suppress(OSError):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env)


def _exit_at_once(status: int) -> NoReturn:
    """Exits without waiting for a stuck writer's thread, or at JAX's barrier for a host that is gone."""
    with suppress(OSError):
        sys.stdout.flush()
    sys.stderr.flush()
    hosts = sys.modules.get("lmjax.training.hosts")
    if status == _USER_ERROR_STATUS and hosts:  # The other hosts have likely met the same mistake, and leave too.
        hosts.shutdown()
    os._exit(status)
