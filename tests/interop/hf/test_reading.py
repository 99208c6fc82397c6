import json
import socket

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import lmjax
from lmjax import UserError
from tests.support import numbered_tokenizer, start

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SHAPE = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
QUERY = "bert.encoder.layer.1.attention.self.query.weight"


@pytest.fixture
def folder(tmp_path):
    transformers.BertForMaskedLM(transformers.BertConfig(**SHAPE)).save_pretrained(tmp_path)
    numbered_tokenizer(tmp_path, 20)
    return tmp_path


def test_a_bare_encoder_in_bfloat16_shards_loads(tmp_path):
    config = transformers.BertConfig(**SHAPE, hidden_act="gelu_new", initializer_range=0.5)
    reference = transformers.BertModel(config).bfloat16().eval()
    reference.save_pretrained(tmp_path, max_shard_size="2KB")
    numbered_tokenizer(tmp_path, 20)
    model = lmjax.load(tmp_path)
    expected = reference.float()(torch.tensor([[2, 7, 9, 3]])).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(model.embed(["w7 w9"]), expected, atol=1e-5)
    with pytest.raises(UserError, match="no masked-LM head"):
        model.fill_mask("w7 [MASK]")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.pop(QUERY), "lacks the tensor encoder.layer.1.attention.self.query.weight"),
        (lambda tensors: tensors.pop("cls.predictions.bias"), "lacks the tensor cls.predictions.bias"),
        (lambda tensors: tensors.update({QUERY: np.zeros((8, 7), "f")}), r"query.weight has shape \(8, 7\)"),
    ],
)
def test_a_missing_or_misshapen_tensor_is_named(folder, edit, message):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(UserError, match=message):
        lmjax.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "xlnet"}, "'xlnet' is not supported. Supported: bert"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"num_hidden_layers": 1}, "encoder.layer.1.*no place"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(folder, change, message):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        lmjax.load(folder)


def test_truncated_or_pickled_weights_are_refused(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged or cut short"):
        lmjax.load(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="Pickled weights are not read"):
        lmjax.load(folder)


def test_a_hub_that_never_answers_is_given_up_on_and_loading_imports_no_torch(folder, monkeypatch):
    program = f"""
import sys, lmjax, lmjax.interop.hf.hub
lmjax.load({str(folder)!r})
assert not {{"torch", "transformers", "tensorflow"}} & set(sys.modules)
lmjax.interop.hf.hub._TIMEOUT_SECONDS = 0.5
lmjax.load("nobody/nothing")
"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        error = start("-c", program).communicate(timeout=120)[1]
    assert "UserError: `model=nobody/nothing`: there is no such file or folder, and the Hugging Face hub" in error
