import re

import pytest

import lmjax
from lmjax.commands.flags import parse
from lmjax.commands.registry import find_command
from tests.support import ROOT


def parse_line(command, *arguments):
    return parse(command, find_command(command)[1], arguments)


def test_flags_override_a_config_file_by_dotted_name():
    line = "--train.epochs=2 --data.train a b --objective.whole_words --model.bias=false --train.batch-size 4"
    config = parse_line("pretrain", f"--config={ROOT / 'configs' / 'bert_mini.py'}", *line.split())
    changes = {"train.epochs": 2, "data.train": ["a", "b"], "objective.whole_words": True, "model.bias": False}
    assert config == lmjax.preset("bert_mini", changes | {"train.batch_size": 4})
    assert (config.train.steps, config.model.width, config.workdir) == (None, 256, "runs/bert_mini")


@pytest.mark.parametrize(
    ("arguments", "changes"),
    [
        (["--freeze"], {"freeze": True}),
        (["--freeze", "no", "--scratch=YES"], {"freeze": False, "scratch": True}),
        (["--freeze", "--freeze=None"], {"freeze": None}),
        (["--text=a", "--text", "b"], {"text": "b"}),
        (["--text", "-a b", "--label=--c=d", "--data="], {"text": "-a b", "label": "--c=d", "data": ""}),
        (["--text", "", "--label", "None", "--data=None"], {"text": "", "label": None, "data": "None"}),
        (["--labels", "a", "-LRB-", "--", "-"], {"labels": ("a", "-LRB-", "--", "-")}),
        (["--labels", "-1", "0", "+1"], {"labels": ("-1", "0", "+1")}),
        (["--labels=a b", "c", "--pooling", "relu-pooler"], {"labels": ("a b", "c"), "pooling": "relu_pooler"}),
    ],
)
@pytest.mark.parametrize("preset", [None, "bilstm"])
def test_the_spellings_of_a_value(arguments, changes, preset):
    if preset:
        assert parse_line("finetune", *arguments, "--config", preset) == lmjax.preset(preset, changes)
    else:
        assert parse_line("finetune", *arguments) == lmjax.FinetuneConfig(**changes)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("finetune --text=a --lora=1.5 --freeze", "--lora takes a whole number, and was given '1.5'."),
        ("finetune --lora --text=a", "--lora takes a whole number, and was given nothing."),
        ("finetune --freeze=maybe", "--freeze takes true or false, and was given 'maybe'."),
        ("finetune --config", "--config takes one value, and was given nothing."),
        ("finetune --config=bert_tiny", "not a config for `lmjax finetune`, but for `lmjax pretrain`."),
        ("sweep --seeds 1 two", "--seeds takes a list (each a whole number), and was given '1' 'two'."),
        ("generate --prompt The ship", "'ship' belongs to no flag."),
        (
            "probe cloze heads",
            "--kind takes one of cloze, grammar, syntax, heads, layers, and was given 'cloze' 'heads'.",
        ),
        ("embed --config=bert_tiny", "`lmjax embed` has no flag --config."),
        ("embed --zzz", "`lmjax embed --help=all` lists the flags."),
    ],
)
def test_a_wrong_flag_is_named_in_one_line(line, message, capsys):
    with pytest.raises(lmjax.UserError, match=re.escape(message)):
        parse_line(*line.split())
    assert capsys.readouterr() == ("", "")
