"""A family that is defined outside the package works everywhere once it is registered.

To test a family that the package registers, copy the first test without its `raises` block and its patch of `FAMILIES`.
"""

import ast

import pytest

import lmjax
from lmjax import UserError
from lmjax.inference.saved_model import ModelDescription
from lmjax.interop.hf.families import FAMILIES
from lmjax.interop.hf.families.roberta import Roberta
from tests.interop.references import SHAPES, assert_near, assert_same_layers, ids_of, reloaded, saved
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("one_torch_thread")

TEXT = "w7 w9 w12 w5"


class Data2VecText(Roberta):
    """RoBERTa under another name."""

    model_type = "data2vec-text"
    class_prefix = "Data2VecText"
    base_model_prefix = "data2vec_text"
    default_vocab_size = 30522


def test_a_new_family_is_imported_saved_and_exported_with_transformers_outputs(tmp_path, monkeypatch):
    monkeypatch.setitem(SHAPES, "Data2VecText", SHAPES["Roberta"] | {"num_hidden_layers": 1})
    reference = saved(tmp_path, "Data2VecText", "ForSequenceClassification", labels="xyz")
    with pytest.raises(UserError, match="'data2vec-text' is not supported"):
        lmjax.load(tmp_path)

    monkeypatch.setitem(FAMILIES, "data2vec-text", Data2VecText())
    lmjax.load(tmp_path).save(tmp_path / "saved")
    model = lmjax.load(tmp_path / "saved")
    assert_same_layers(model, reference, [TEXT])
    ids = ids_of(model, TEXT)
    assert_near(model.predict([TEXT])[0]["score"], reference(ids).logits.softmax(1).max())

    lmjax.run(lmjax.ExportConfig(model=str(tmp_path / "saved"), output=str(tmp_path / "exported")))
    exported = reloaded(tmp_path / "exported")
    assert type(exported) is type(reference)
    assert_near(exported(ids).logits, reference(ids).logits)


def test_a_family_that_is_not_registered_is_refused_with_the_choices():
    with pytest.raises(UserError, match=r"`model\.family` takes one of bert, distilbert, .*, not 'data2vec-text'"):
        ModelDescription(lmjax.TransformerConfig(family="data2vec-text"), vocab_size=10)


def test_only_a_familys_own_file_holds_its_name():
    for path in (ROOT / "lmjax").rglob("*.py"):
        if path.parent.name != "families":
            nodes = ast.walk(ast.parse(path.read_text()))
            constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
            assert not constants & FAMILIES.keys(), path
