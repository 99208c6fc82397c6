"""The command in the error for pickled weights must make the same model load."""

import shlex
import sys

import pytest
from safetensors.torch import load_file

import lmjax
from lmjax import UserError
from tests.interop.references import assert_near, saved, torch

st = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

TEXTS = ["w7 w9", "w8 w20 w6"]


def convert_as_the_error_says(folder, monkeypatch):
    with pytest.raises(UserError, match="Pickled weights are not read") as error:
        lmjax.load(folder)
    python, flag, program, *arguments = shlex.split(str(error.value).partition("this converts them: ")[2])
    assert (python, flag) == ("python", "-c")
    monkeypatch.setattr(sys, "argv", ["-c", *arguments])
    exec(program, {})


def test_a_model_with_tied_weights_in_shards_keeps_its_head(tmp_path, monkeypatch):
    folder = tmp_path / "it's a model"
    tensors = saved(folder, "Bert", "ForMaskedLM", num_hidden_layers=1).state_dict()
    expected = lmjax.load(folder).fill_mask("w7 [MASK]")
    (folder / "model.safetensors").unlink()
    names = list(tensors)
    for number, shard in enumerate([names[1:4], names[:1] + names[4:]], 1):
        torch.save({name: tensors[name] for name in shard}, folder / f"pytorch_model-0000{number}-of-00002.bin")
    (folder / "training_args.bin").write_text("no weights")
    convert_as_the_error_says(folder, monkeypatch)
    assert lmjax.load(folder).fill_mask("w7 [MASK]") == expected


def test_one_command_converts_an_embedders_encoder_and_its_dense_module(tmp_path, monkeypatch):
    saved(tmp_path, "Bert", "Model", num_hidden_layers=1, max_position_embeddings=32)
    steps = [modules.Transformer(str(tmp_path)), modules.Pooling(16), modules.Dense(16, 4)]
    theirs = st.SentenceTransformer(modules=steps, device="cpu")
    theirs.save(str(tmp_path / "embedder"), create_model_card=False)
    for path in list((tmp_path / "embedder").rglob("model.safetensors")):
        torch.save(load_file(path), path.with_name("pytorch_model.bin"))
        path.unlink()
    convert_as_the_error_says(tmp_path / "embedder", monkeypatch)
    assert_near(lmjax.load(tmp_path / "embedder").embed(TEXTS), theirs.encode(TEXTS))
