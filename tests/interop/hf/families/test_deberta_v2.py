"""DeBERTa's variants, and the settings of its published models."""

import json

import pytest

import lmjax
from lmjax import UserError
from lmjax.interop.hf.config import read_config
from lmjax.models.pretrained_shapes import pretrained_shapes
from lmjax.models.weights import count_parameters
from tests.interop.references import assert_near, ids_of, reloaded, saved, torch, transformers

pytestmark = pytest.mark.usefixtures("one_torch_thread")

TEXT = "w7 w9 w12 w5 w30 [MASK] w8 w8 w21 w6 w19 w33 w7"
V3_BASE = {
    "model_type": "deberta-v2",
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "relative_attention": True,
    "position_buckets": 256,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "max_relative_positions": -1,
    "position_biased_input": False,
}
V2_XLARGE = V3_BASE | {"hidden_size": 1536, "intermediate_size": 6144, "num_attention_heads": 24}
V2_XLARGE |= {"attention_head_size": 64, "conv_kernel_size": 3, "conv_act": "gelu", "num_hidden_layers": 2}


def config_of(folder, settings):
    (folder / "config.json").write_text(json.dumps(settings))
    return read_config(folder / "config.json")


@pytest.mark.parametrize(
    "settings",
    [
        {"share_att_key": False, "position_buckets": -1, "norm_rel_ebd": "none", "conv_kernel_size": 5}
        | {"position_biased_input": True, "type_vocab_size": 2, "legacy": False},
        {"relative_attention": False, "position_biased_input": True, "pos_att_type": "none", "conv_kernel_size": 0},
    ],
    ids=["every other choice", "without relative attention"],
)
def test_a_variant_gives_transformers_guesses_also_once_exported(tmp_path, settings):
    reference = saved(tmp_path, "DebertaV2", "ForMaskedLM", num_hidden_layers=1, **settings)
    model = lmjax.load(tmp_path)
    ids = ids_of(model, TEXT)
    logits = reference(ids).logits
    assert_near([guess["score"] for guess in model.fill_mask(TEXT)], logits[0, 6].softmax(0).topk(5).values)
    lmjax.run(lmjax.ExportConfig(model=str(tmp_path), output=str(tmp_path / "exported")))
    assert_near(reloaded(tmp_path / "exported")(ids).logits, logits)


@pytest.mark.parametrize("settings", [V3_BASE | {"num_hidden_layers": 2}, V2_XLARGE], ids=["v3", "v2-xlarge"])
def test_published_settings_give_as_many_parameters_as_in_transformers(tmp_path, settings):
    _, _, config, vocab_size = config_of(tmp_path, settings)
    assert (config.positions, config.relative_buckets, config.relative_distance) == ("disentangled", 256, 512)
    with torch.device("meta"):
        reference = transformers.DebertaV2Model(transformers.AutoConfig.from_pretrained(tmp_path))
    assert count_parameters(pretrained_shapes(config, vocab_size)["encoder"]) == reference.num_parameters()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("pos_att_type", "c2p"),
        ("relative_attention", False),
        ("embedding_size", 128),
        ("attention_head_size", 32),
        ("conv_act", "tanh"),
        ("conv_groups", 2),
        ("conv_kernel_size", 4),
        ("pooler_hidden_act", "tanh"),
    ],
)
def test_a_variant_that_lmjax_lacks_is_refused_by_name(tmp_path, key, value):
    with pytest.raises(UserError, match=key):
        config_of(tmp_path, V2_XLARGE | {key: value})
