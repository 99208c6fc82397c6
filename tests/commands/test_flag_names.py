"""Below commands/, a setting is named as its field, and only the command line spells it as a flag."""

import ast
import dataclasses
import logging
import re
import signal

import pytest

import lmjax
from lmjax.commands.flag_names import spell_flags
from lmjax.commands.registry import COMMANDS, find_command
from tests.support import ROOT


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give `init` or `train.beta1=0.9`.", "Give --init or --train.beta1=0.9."),
        ("`data.train=a b.txt`, `limits.line`, `train.*`", "--data.train=a b.txt, --limits.line, --train.*"),
        ("Run `lmjax finetune`, or set `freeze`.", "Run `lmjax finetune`, or set `freeze`."),
    ],
)
def test_only_the_commands_own_fields_become_flags(message, expected):
    assert spell_flags(message, lmjax.PretrainConfig) == expected


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (lmjax.UserError("Raise `steps`."), 2),
        (lmjax.RunError("Raise `steps`."), 1),
        (OSError("Raise `steps`."), 1),
        (lmjax.Stopped("Raise `steps`.", signal.SIGTERM), 143),
    ],
)
def test_log_lines_and_every_kind_of_error_spell_flags(cli, monkeypatch, error, status):
    def demo(config):
        logging.getLogger("lmjax.demo").info("Writing to `workdir=a`.")
        logging.getLogger("lmjax.demo").warning("Without `%s`.", "data_only")
        yield {}
        raise error

    monkeypatch.setattr("lmjax.commands.demo.demo", demo)
    exit_status, _, err = cli("demo")
    assert exit_status == status
    assert re.fullmatch(r"Writing to --workdir=a.\nwarning: Without --data_only.\n(error: )?Raise --steps.\n", err)


def test_no_string_below_the_commands_spells_a_flag():
    names = {"config", "limits", "help"}
    for command in COMMANDS:
        names.update(field.name for field in dataclasses.fields(find_command(command)[1]))
    flag = re.compile(rf"(?<![\w-])--({'|'.join(names)})(?![\w-])")

    spelled = []
    for path in set((ROOT / "lmjax").glob("*/**/*.py")) - set((ROOT / "lmjax" / "commands").glob("*.py")):
        for text in strings_in(ast.parse(path.read_text())):
            without_command_lines = re.sub(rf"lmjax ({'|'.join(COMMANDS)}) [^`\n]*", "", text)
            spelled += [f"{path.relative_to(ROOT)}: {match[0]}" for match in flag.finditer(without_command_lines)]
    assert sorted(spelled) == []


def strings_in(node):
    """Yields each string in a syntax tree. An f-string is one string, so that a command line in it stays whole."""
    if isinstance(node, ast.JoinedStr):
        yield ast.unparse(node)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from strings_in(child)
