import dataclasses

import pytest

import lmjax
from lmjax import UserError

CONFIGS = [getattr(lmjax, name) for name in lmjax.__all__ if name.endswith("Config")]


@pytest.mark.parametrize("kind", CONFIGS, ids=lambda kind: kind.__name__)
def test_the_order_of_a_configs_fields_is_no_promise(kind):
    with pytest.raises(TypeError, match="positional"):
        kind(getattr(kind(), dataclasses.fields(kind)[0].name))


@pytest.mark.parametrize(
    ("name", "value", "hint"),
    [
        ("model.positions", "rope", "rotary"),
        ("model.norm", "Pre", "post, pre"),
        ("train.schedule", "Linear", "linear"),
        ("train.optimizer", None, "adamw"),
        ("tokenizer.kind", "unigram", "sentencepiece"),
        ("dtype", "float16", "bfloat16"),
    ],
)
def test_a_wrong_choice_is_refused_in_python_too(name, value, hint):
    with pytest.raises(UserError, match=f"{name.split('.')[-1]} takes one of .*{hint}.*, not {value!r}"):
        lmjax.preset("bert_tiny", {name: value})


def test_a_config_file_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.py").write_text("import lmjax\nget_config = lmjax.FinetuneConfig")
    assert lmjax.preset("~/mine.py").workdir == "runs/mine"
