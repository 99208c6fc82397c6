import re
import shlex

import pytest

from lmjax.commands.flags import parse
from lmjax.commands.registry import COMMANDS, find_command
from lmjax.config.presets import flatten
from lmjax.io.limits import Limits


@pytest.fixture
def show_help(cli, capsys):
    def show(line):
        with pytest.raises(SystemExit) as stop:
            cli(line)
        assert stop.value.code == 0
        return capsys.readouterr().out

    return show


def listed_flags(text):
    return re.findall(r"^  (--[\w.]+)", text, re.MULTILINE)


TARGET_FLAGS = {"--data.train_target", "--data.eval_target"}


def test_a_preset_for_parallel_text_also_shows_the_flags_of_its_targets(show_help):
    text = show_help("pretrain --config=translation_tiny --help")
    assert listed_flags(text) == COMMANDS["pretrain"].usual_flags.split()
    assert set(listed_flags(text)) >= TARGET_FLAGS


@pytest.mark.parametrize("command", COMMANDS)
def test_the_usual_flags_fit_on_one_screen_with_an_example_that_parses(show_help, command):
    text = show_help(f"{command} --help")
    assert len(text.splitlines()) <= 40
    assert max(map(len, text.splitlines())) <= 100
    assert listed_flags(text) == [flag for flag in COMMANDS[command].usual_flags.split() if flag not in TARGET_FLAGS]

    (example,) = re.findall(rf"^  lmjax {command} (.*)", text, re.MULTILINE)
    parse(command, find_command(command)[1], shlex.split(example))


@pytest.mark.parametrize("command", COMMANDS)
def test_all_flags_are_shown_on_request_and_named_as_flags(show_help, command):
    text = show_help(f"{command} --help=all")
    fields = [*flatten(find_command(command)[1]()), *(f"limits.{name}" for name in flatten(Limits()))]
    assert [flag for flag in listed_flags(text) if flag != "--config"] == [f"--{name}" for name in fields]
    assert [name for name in fields if re.search(rf"`{name}[`=]", text)] == []


def test_the_help_has_the_fields_and_the_defaults_of_a_preset(show_help):
    text = show_help("pretrain --help-all --config=cbow")
    assert "--objective.subsample" in listed_flags(text) and "--model.heads" not in listed_flags(text)
    assert "Default: runs/cbow." in " ".join(show_help("pretrain --config=cbow -h").split())
