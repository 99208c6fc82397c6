"""From command-line flags to a config."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tyro

from lmjax.errors import UserError, require
from lmjax.runs.presets import flatten, preset
from lmjax.training.config import BUDGETS

_TRUTHS = {"true": "True", "yes": "True", "1": "True", "false": "False", "no": "False", "0": "False"}


def parse(command: str, kind: type, arguments: Sequence[str]) -> Any:
    """`--config` supplies the defaults, and any setting is overridden by its dotted name."""
    config = kind()
    trains, flags = hasattr(config, "train"), _group(arguments)
    if trains and "config" in flags:
        name = " ".join(flags.pop("config"))
        config = preset(name)
        require(isinstance(config, kind), f"--config={name} is not a config for `lmjax {command}`.")
    if trains and any(f"train.{budget}" in flags for budget in BUDGETS):
        config = replace(config, train=replace(config.train, **dict.fromkeys(BUDGETS)))

    settings, words = flatten(config), []
    for name, values in flags.items():
        if name not in settings and name != "help":
            near = [known for known in settings if known.endswith(f".{name}")] or difflib.get_close_matches(
                name, settings
            )
            hint = f"Did you mean --{near[0]}?" if near else f"`lmjax {command} --help` lists the flags."
            raise UserError(f"`lmjax {command}` has no flag --{name}. {hint}")
        if isinstance(settings.get(name), bool) or name == "quoted":
            values = [_TRUTHS.get(value.lower(), value) for value in values or ["True"]]
        words += [f"--{name}={values[0]}", *values[1:]] if values else [f"--{name}"]
    epilogue = " --config takes a preset's name or a Python file, and supplies the defaults." if trains else ""
    return tyro.cli(
        kind,
        args=words,
        default=config,
        prog=f"lmjax {command}",
        description=(kind.__doc__ or "") + epilogue,
        use_underscores=True,
        config=(tyro.conf.FlagConversionOff,),
    )


def _group(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Each flag's values. A flag given twice keeps the later."""
    flags: dict[str, list[str]] = {}
    values = None
    for argument in arguments:
        if match := re.fullmatch(r"--([^=]+)(?:=(.*))?", "--help" if argument == "-h" else argument, re.DOTALL):
            values = flags[match[1].replace("-", "_")] = [] if match[2] is None else [match[2]]
        elif values is None:
            raise UserError(f"{argument!r} belongs to no flag. Flags are written --name=value.")
        else:
            values.append(argument)
    return flags
