"""Reads interface.json, the documented names that later releases must keep, and lists the flags that lmjax has now.

The file has these sections. Add to it when the manual gains a name, and never remove an entry.

- `flags`: each command's flags.
- `choices`: the values of each flag that takes one of a fixed set.
- `presets` and `tasks`: the values of `--config`, and those of `--task` with their main scores.
- `python`: each name in `lmjax`, with its members.
- `parameters`: the leading parameters of each function and method, with their defaults.
- `results`: the keys of each command's output.
"""

import dataclasses
import functools
import json
from pathlib import Path

import lmjax
from lmjax.commands.registry import COMMANDS
from lmjax.io.limits import Limits
from tests.support import ROOT

PINNED = json.loads(Path(__file__).with_name("interface.json").read_text())


def assert_has_pinned_keys(name, result):
    assert set(PINNED["results"][name]) <= result.keys()


def preset_names():
    return sorted(path.stem for path in (ROOT / "configs").glob("*.py"))


def field_types(config, prefix=""):
    """Returns the type of each of a config's fields, by its dotted name."""
    types = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            types |= field_types(value, f"{prefix}{field.name}.")
        else:
            types[prefix + field.name] = field.type
    return types


@functools.cache
def flags_by_command():
    """Returns each command's flags, without their dashes, with the types of their values.

    A command that takes `--config` has the flags of all the presets that it takes.
    """
    presets = [lmjax.preset(name) for name in preset_names()]
    flags = {}
    for command in COMMANDS:
        config = getattr(lmjax, f"{command.title()}Config")()
        flags[command] = field_types(Limits(), "limits.") | field_types(config)
        for preset in presets:
            if isinstance(config, type(preset)):
                flags[command] |= {"config": str} | field_types(preset)
    return flags
