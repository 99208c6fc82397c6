"""`lmjax COMMAND --flag=value ...`"""

import gc
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version

from lmjax.commands.flag_names import spell_flags
from lmjax.commands.registry import COMMANDS, find_command
from lmjax.common.control_codes import escape_control_codes
from lmjax.common.errors import RunError, Stopped, UserError
from lmjax.io.limits import limited


def _usage() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items())
    return f"usage: lmjax COMMAND [--flag=value ...]\n\n{commands}\n\n`lmjax COMMAND --help` lists a command's flags."


def run(arguments: Sequence[str], own_process: bool = False) -> int:
    """Runs a command, and gives its exit status."""
    command, *flags = arguments or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(version("lmjax") if command == "--version" else _usage())
        return 0
    with_flags: Callable[[str], str] = str
    try:
        if command not in COMMANDS:
            raise UserError(f"{command!r} is not a command. Choose from: {', '.join(COMMANDS)}.")
        if own_process:
            gc.disable()  # what imports make lives for good, and need never be searched for garbage
        from lmjax.commands import process
        from lmjax.commands.flags import parse, take_limits
        from lmjax.display.console import show_log

        if own_process:
            process.set_up()
        function, kind = find_command(command)
        with_flags = partial(spell_flags, config_class=kind)
        show_log(with_flags)
        if own_process:
            gc.freeze()
            gc.enable()
        changes, flags = take_limits(flags)
        with limited(**changes):
            result = function(parse(command, kind, flags))
            for record in [result] if isinstance(result, dict) else result:
                print(json.dumps(record))
        sys.stdout.flush()
    except Stopped as stop:
        with suppress(OSError):  # After SIGHUP the terminal may be gone.
            print(with_flags(str(stop)), file=sys.stderr)
        return 128 + stop.signal
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as in `lmjax predict | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, RunError, OSError) as error:
        print(escape_control_codes(with_flags(f"error: {error}")), file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    return 0


def _restart_with_huge_pages() -> None:
    """They spare large arrays most of their page faults. glibc reads the setting only when a process starts."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    by_wrapper = sys.orig_argv[1:2] == ["-m"] and not sys.orig_argv[2].startswith("lmjax")  # such as a profiler
    if sys.platform == "linux" and "hugetlb" not in tunables and not by_wrapper and not sys.gettrace():
        env = os.environ | {"GLIBC_TUNABLES": f"{tunables}:glibc.malloc.hugetlb=1".lstrip(":")}
        with suppress(OSError):
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env)


def main(*command: str) -> None:
    if len(sys.argv) + len(command) > 2:
        _restart_with_huge_pages()
    status = run([*command, *sys.argv[1:]], own_process=True)
    if status in (1, 2):  # without waiting for a stuck writer's thread, or at JAX's barrier for a host that is gone
        with suppress(OSError):
            sys.stdout.flush()
        sys.stderr.flush()
        if status == 2 and (hosts := sys.modules.get("lmjax.training.hosts")):  # a mistake is seldom one host's alone
            hosts.shutdown()
        os._exit(status)
    sys.exit(status)
