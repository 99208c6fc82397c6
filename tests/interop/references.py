"""Small random transformers models of each family, and comparing ours with theirs."""

import json

import numpy as np
import pytest

from tests.support import numbered_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

VOCAB = 40
_BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
SHAPES = {
    "Bert": _BERT,
    "DistilBert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "Roberta": _BERT | {"pad_token_id": 1, "type_vocab_size": 1},
    "MPNet": _BERT | {"pad_token_id": 1},
    "Albert": _BERT | {"embedding_size": 6},
    "Electra": _BERT | {"embedding_size": 6},
    "ModernBert": _BERT
    | {"global_attn_every_n_layers": 2, "local_attention": 4, "local_rope_theta": 50.0, "classifier_pooling": "mean"},
    "DebertaV2": _BERT
    | {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]}
    | {"position_buckets": 6, "max_relative_positions": 11, "norm_rel_ebd": "layer_norm", "share_att_key": True}
    | {"conv_kernel_size": 3, "conv_act": "gelu"},
    "Qwen3": _BERT | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6},
    "GPT2": {"n_embd": 16, "n_layer": 2, "n_head": 2},
    "T5": {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_decoder_layers": 1, "num_heads": 2}
    | {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 9, "decoder_start_token_id": 0},
}
_SAME_SHAPE = {"Camembert": "Roberta"}


def saved(folder, family, suffix, labels=None, **settings):
    """Saves and returns a tiny random transformers model. No parameter is neutral, so a swapped or lost one shows."""
    torch.manual_seed(1)
    ids = {"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    settings |= {"id2label": dict(enumerate(labels))} if labels else {}
    shape = SHAPES[_SAME_SHAPE.get(family, family)]
    config = getattr(transformers, f"{family}Config")(vocab_size=VOCAB, **ids | shape | settings)
    reference = getattr(transformers, family + suffix)(config).eval().requires_grad_(False)
    for parameter in reference.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    reference.save_pretrained(folder)
    numbered_tokenizer(folder, VOCAB)
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    if family == "MPNet":  # Its padding must be token 1.
        roles |= {"pad_token": "[UNK]", "unk_token": "[PAD]", "bos_token": "[CLS]", "eos_token": "[SEP]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(roles))
    return reference


def ids_of(model, text):
    return torch.tensor(model.inputs([text]).ids).long()


def assert_near(found, expected):
    """Asserts that two arrays agree to 1e-4 of the largest value."""
    expected = np.asarray(expected)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max(), rtol=0)


def assert_same_layers(model, reference, texts):
    """Asserts that our hidden states, in packed and in padded rows, equal the reference's for each text alone."""
    import jax

    inputs = model.inputs(texts)
    padded = jax.jit(model.module.apply)({"params": model.params}, inputs)[-1]
    body = reference.get_encoder() if reference.config.is_encoder_decoder else reference.base_model
    for text, encoded, row in zip(texts, model.encode(texts), np.asarray(padded), strict=True):
        with torch.no_grad():
            output = body(input_ids=ids_of(model, text), output_hidden_states=True)
        expected = [*output.hidden_states[:-1], output.last_hidden_state]
        for found, layer in zip(encoded.layers, expected, strict=True):
            assert_near(found, layer[0])
        assert_near(row[: len(encoded.tokens)], expected[-1][0])


def reloaded(folder):
    """Loads an export in transformers, which must find each of its tensors and no other."""
    (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval().requires_grad_(False)
