"""Each setting of each family's config is followed, harmless or refused by name."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import lmjax
from lmjax import UserError
from lmjax.interop.hf.config import read_config
from lmjax.interop.hf.families import FAMILIES
from lmjax.interop.hf.heads import read_head
from lmjax.interop.hf.reading import check_small_files, import_model
from lmjax.models.transformer_embeddings import Embeddings
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.catalog import TASKS
from tests.finetuning.support import initial_model
from tests.interop.references import SHAPES, VOCAB, assert_near, ids_of, reloaded, saved, torch, transformers

pytestmark = pytest.mark.usefixtures("one_torch_thread")

CLASSES = dict.fromkeys(SHAPES, "ForMaskedLM") | {"GPT2": "LMHeadModel", "T5": "ForConditionalGeneration"}
CLASSES["Qwen3"] = "ForCausalLM"
IDS = torch.tensor([[2, 7, 9, 12, 5, 30, 31, 8, 8, 21, 6, 19, 3]])
OTHER_VALUES = {
    "feed_forward_proj": "gated-silu",
    "classifier_pooling": "cls",
    "summary_type": "mean",
    "problem_type": "regression",
    "dtype": "float32",
    "id2label": {"0": "x", "1": "y", "2": "z"},
    "label2id": {"x": 0},
    "architectures": ["Other"],
    "transformers_version": "4.0",
    "layer_types": ["full_attention"] * 2,
    "rope_parameters": {
        kind: {"rope_type": "linear", "factor": 2.0} for kind in ("full_attention", "sliding_attention")
    },
    "n_inner": 20,
    "return_dict": True,
    "legacy": True,  # False renames DeBERTa's tensors, which test_deberta_v2.py tries.
    "pad_token_id": 4,
    "chunk_size_feed_forward": 1,
}
OUTSIDE_THE_CLASS = {
    "position_embedding_type": "relative_key",
    "is_causal": True,
    "num_attention_heads": 4,
    "head_dim": 4,
    "tie_word_embeddings": False,
    "dense_act_fn": "silu",
    "is_gated_act": True,
    "scale_decoder_outputs": False,
    "sliding_window": 1,
    "pruned_heads": {"0": [1]},
    "auto_map": {"AutoModel": "own.Model"},
    "quantization_config": {"load_in_8bit": True},
    "alibi_starting_size": 512,
}


def other_value(key, value):
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if "act" in key.replace("factor", ""):
        return "silu"
    if "drop" in key or "_eps" in key:
        return 0.3
    if isinstance(value, bool):
        return not value
    return 2 * (value or 3)


def build(family, settings):
    from transformers.initialization import no_init_weights

    config = getattr(transformers, f"{family}Config").from_dict(json.loads(json.dumps(settings)))
    with no_init_weights():
        model = getattr(transformers, family + CLASSES[family])(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.zero_()
    return model


def behaviour(model):
    more = {"decoder_input_ids": IDS} if hasattr(model, "decoder") and model.config.model_type == "t5" else {}
    rates = [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)]
    return model(IDS, return_dict=True, **more).logits, rates


@pytest.mark.slow
@pytest.mark.parametrize("family", SHAPES)
def test_what_is_read_of_each_setting_makes_transformers_compute_the_same(tmp_path, family):
    """What we read, written back without any other key, must be the same model. So nothing that matters is lost."""
    torch.manual_seed(0)
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    ids |= {"cls_token_id": 2, "sep_token_id": 3} if family == "ModernBert" else {}
    config = getattr(transformers, f"{family}Config")(vocab_size=VOCAB, **ids | SHAPES[family])
    original = config.to_diff_dict()
    for derived in ("dense_act_fn", "is_gated_act", "scale_decoder_outputs"):
        original.pop(derived, None)
    changes = {field.name: other_value(field.name, getattr(config, field.name)) for field in dataclasses.fields(config)}
    followed = 0
    for key, value in (OUTSIDE_THE_CLASS | changes).items():
        (tmp_path / "config.json").write_text(json.dumps(original | {key: value}))
        try:
            settings, our_family, ours, vocab_size = read_config(tmp_path / "config.json")
        except UserError as error:
            assert key in str(error)
            continue
        reference = build(family, settings)
        for parameter in reference.parameters():
            parameter.normal_(0, 0.5)
        written = our_family.write_config(ours, settings["pad_token_id"])
        copy = build(family, written | ids | {"vocab_size": vocab_size, "pad_token_id": written["pad_token_id"]})
        copy.load_state_dict(reference.state_dict(), strict=False)
        (found, found_rates), (expected, expected_rates) = behaviour(copy), behaviour(reference)
        assert torch.allclose(found, expected, atol=1e-4) and found_rates == expected_rates, key
        followed += 1
    assert followed >= 25


def change(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def config_of(folder, **settings):
    (folder / "config.json").write_text(json.dumps(settings))
    return read_config(folder / "config.json").config


@pytest.mark.parametrize("family", [*SHAPES, "XLMRoberta", "Camembert"])
def test_a_setting_that_is_not_stated_has_transformers_default(tmp_path, family):
    reference = getattr(transformers, f"{family}Config")()
    stated = config_of(tmp_path, **json.loads(reference.to_json_string(use_diff=False)))
    unstated = config_of(tmp_path, model_type=reference.model_type)
    assert read_config(tmp_path / "config.json").vocab_size == reference.vocab_size
    if family == "T5":  # Unstated, the head's dropout stands for the one after the last block.
        stated = dataclasses.replace(stated, head_dropout=None)
    assert unstated == stated


@pytest.mark.parametrize(
    ("settings", "embeddings", "head"),
    [
        ({"model_type": "bert", "hidden_dropout_prob": 0.2}, 0.2, 0.2),
        ({"model_type": "roberta", "classifier_dropout": 0.3}, 0.1, 0.3),
        ({"model_type": "albert"}, 0.0, 0.1),
        ({"model_type": "distilbert"}, 0.1, 0.2),
        ({"model_type": "distilbert", "architectures": ["DistilBertForTokenClassification"]}, 0.1, 0.1),
        (
            {"model_type": "distilbert", "architectures": ["DistilBertForQuestionAnswering"], "qa_dropout": 0.4},
            0.1,
            0.4,
        ),
        ({"model_type": "modernbert", "embedding_dropout": 0.2, "classifier_dropout": 0.3}, 0.2, 0.3),
        ({"model_type": "gpt2", "embd_pdrop": 0.0}, 0.0, 0.1),
    ],
)
def test_the_embeddings_and_the_heads_have_their_own_dropout_also_once_written(tmp_path, settings, embeddings, head):
    config = config_of(tmp_path, **settings)
    written = FAMILIES[config.family].write_config(config, 1) | {"architectures": settings.get("architectures")}
    for read in (config, config_of(tmp_path, **written)):
        assert (read.embedding_dropout_rate, read.head_dropout_rate) == (embeddings, head)


def test_the_embeddings_drop_their_own_share():
    config = lmjax.TransformerConfig(
        width=2400, embedding_dropout=0.5, token_types=0, positions="rotary", embedding_norm=False
    )
    inputs = lmjax.Inputs.blank()
    keys = np.ones(inputs.ids.shape, np.uint32)
    vectors = jax.jit(Embeddings(config).apply)({}, inputs, keys, np.ones((1, 2400), np.float32))
    assert np.mean(np.asarray(vectors) == 0) == pytest.approx(0.5, abs=0.05)
    with pytest.raises(UserError, match="head_dropout` must be from 0 to under 1"):
        lmjax.TransformerConfig(head_dropout=1.0)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("bert", {"architectures": ["BertForMultiLabelSequenceClassification"]}, "multi_label_classification"),
        ("bert", {"architectures": ["BertForMultiLabelClassification"]}, "multi_label_classification"),
        ("bert", {"architectures": ["BertForSequenceClassification"]}, "single_label_classification"),
        ("bert", {"architectures": ["BertForSequenceClassification"], "problem_type": "regression"}, "problem_type"),
        ("bert", {"architectures": ["WeightedBert"]}, "WeightedBert has a head"),
        ("roberta", {"architectures": ["RobertaForMultipleChoice"]}, "RobertaForMultipleChoice"),
        ("t5", {"architectures": ["T5ForSequenceClassification"]}, "T5ForSequenceClassification"),
    ],
)
def test_a_head_is_known_by_its_class_or_refused_by_name(name, settings, expected):
    arguments = FAMILIES[name], settings, {"classifier.weight": np.zeros((3, 4))}, Path("config.json")
    if expected.endswith("_classification"):
        assert read_head(*arguments)[:2] == (expected, ("LABEL_0", "LABEL_1", "LABEL_2"))
    else:
        with pytest.raises(UserError, match=f"{expected}.*encoder alone"):
            read_head(*arguments)


@pytest.mark.parametrize(("activation", "targets"), [(None, [900, 2000]), ("Identity", [0, 1])])
def test_fine_tuning_starts_from_an_imported_regressors_values(tmp_path, activation, targets):
    reference = saved(tmp_path, "Bert", "ForSequenceClassification", "x")
    value = reference(torch.tensor([[2, 7, 3]])).logits
    if activation:
        change(tmp_path / "config.json", sbert_ce_default_activation_function=f"torch.nn.modules.linear.{activation}")
        value = value.sigmoid()
    examples = [Example(("w7",), target) for target in targets]
    start = initial_model(lmjax.load(tmp_path), TASKS["regress"].fit(examples), examples)
    model = lmjax.Model(start.description, start.tokenizer, start.weights, "float32")
    assert model.predict(["w7"]) == [{"value": pytest.approx(value.item(), abs=1e-3)}]


def test_a_roberta_with_two_token_types_reads_a_pair_with_the_first(tmp_path):
    reference = saved(tmp_path, "Roberta", "ForSequenceClassification", "x", type_vocab_size=2)
    value = reference(torch.tensor([[2, 7, 3, 3, 9, 3]])).logits.item()
    assert lmjax.load(tmp_path).predict([("w7", "w9")]) == [{"value": pytest.approx(value, abs=1e-4)}]

    tensors = load_file(tmp_path / "model.safetensors")
    save_file(tensors | {"crf.transitions": np.zeros((1, 1), np.float32)}, tmp_path / "model.safetensors")
    change(tmp_path / "config.json", architectures=["RobertaCrfForSequenceClassification"])
    with pytest.raises(UserError, match=r"crf\.transitions"):
        import_model(tmp_path)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Roberta", {"hidden_act": "relu", "tie_word_embeddings": False}),
        pytest.param("ModernBert", {"classifier_activation": "silu", "decoder_bias": False}, marks=pytest.mark.slow),
    ],
)
def test_a_masked_lm_head_follows_its_own_settings_also_once_exported(tmp_path, family, settings):
    reference = saved(tmp_path, family, "ForMaskedLM", **settings)
    model = lmjax.load(tmp_path)
    ids = ids_of(model, "w7 [MASK] w9")
    logits = reference(ids).logits
    assert_near([guess["score"] for guess in model.fill_mask("w7 [MASK] w9")], logits[0, 2].softmax(0).topk(5).values)
    lmjax.run(lmjax.ExportConfig(model=str(tmp_path), output=str(tmp_path / "exported")))
    assert_near(reloaded(tmp_path / "exported")(ids).logits, logits)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "dslim/bert-base-NER",
        "distilbert/distilbert-base-cased-distilled-squad",
    ],
)
def test_the_idle_keys_of_published_models_are_passed_over(hub, name):
    folder = hub(name)
    check_small_files(folder)
    assert (
        read_config(folder / "config.json").config.width == transformers.AutoConfig.from_pretrained(folder).hidden_size
    )
