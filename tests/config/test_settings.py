import dataclasses
from typing import get_args

import pandas as pd
import pytest

import lmjax
from lmjax import UserError

TABLE_FIELDS = ("data", "eval_data", "input", "unlabelled", "queries", "judgements", "predictions")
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


@pytest.mark.parametrize("kind", CONFIGS, ids=lambda kind: kind.__name__)
def test_every_setting_refuses_a_value_of_another_type_by_name(kind):
    for field in dataclasses.fields(kind):
        types = {field.type, *get_args(field.type)}
        wrong = [object(), b"bytes", float("nan")]
        takes_table = str in types and field.name in TABLE_FIELDS
        takes_corpus = issubclass(kind, lmjax.CorpusConfig) and field.name in ("train", "eval")
        if not (takes_table or takes_corpus):  # tests/io/test_memory_tables.py has those fields' errors.
            wrong += [{"a": 1}, [[]], pd.DataFrame({"text": ["a"]})]
        if types & {bool, int, float}:
            wrong += ["false", "3"]
        if bool in types:
            wrong += [2, 0.5]
        if types & {int, str}:
            wrong += [True, 1.5]
        if type(None) not in types:
            wrong.append(None)
        for value in wrong:
            with pytest.raises(UserError, match=rf"{kind.__name__}'s {field.name} takes"):
                kind(**{field.name: value})
            with pytest.raises(UserError, match=f"^{field.name} takes"):
                lmjax.override(kind(), {field.name: value})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lmjax.EmbedConfig(overwrite="false"), "overwrite takes True or False, not 'false'"),
        (lambda: lmjax.EmbedConfig(output=3), "output takes a string, not 3"),
        (lambda: lmjax.TrainConfig(step=3), r"no setting TrainConfig.step. Did you mean TrainConfig.steps\?"),
        (lambda: lmjax.FinetuneConfig(train={"steps": 3}), "train takes a TrainConfig"),
        (lambda: lmjax.FinetuneConfig(labels={"yes", "no"}), "labels takes a list"),
        (lambda: lmjax.NeighborsConfig(analogy=["a", "b"]), "`analogy` takes three words"),
        (lambda: lmjax.preset("bert_tiny", {"train.steps": "3"}), "train.steps takes a whole number"),
        (lambda: lmjax.preset("bert_tiny", ["train.steps=3"]), "dict by dotted name"),
        (lambda: lmjax.preset(None), "a preset's name"),
        (lambda: lmjax.override(lmjax.TrainConfig, {"steps": 3}), "takes a config"),
    ],
)
def test_a_mistake_in_python_is_named(make, message):
    with pytest.raises(UserError, match=message):
        make()


def test_a_list_of_strings_names_a_corpus_and_is_never_one():
    assert lmjax.DataConfig(train=pd.Series(["a.txt", "b.txt"])).train == ("a.txt", "b.txt")
    with pytest.raises(UserError, match="train takes a list"):
        lmjax.DataConfig(train=["a.txt", None])
