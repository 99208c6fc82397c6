"""LoRA adapters that peft saved, merged into their bases."""

import dataclasses
import json

import pytest

import lmjax
from lmjax import UserError
from lmjax.interop.hf.export import export_model
from lmjax.interop.hf.peft_adapters import find_base, read_adapter
from lmjax.interop.hf.reading import import_model
from tests.interop.references import assert_near, reloaded, saved, torch, transformers

peft = pytest.importorskip("peft")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

IDS = torch.tensor([[2, 7, 9, 12, 5, 3]])
PATTERNS = {"rank_pattern": {"value": 3}, "alpha_pattern": {r"layer\.1\..*query": 1}, "use_rslora": True}
SLOW = pytest.mark.slow


def save_adapter(folder, family, base_suffix, suffix, labels=None, **settings):
    """Gives peft's model. Its base lies in `base`, and the adapter in `adapter`."""
    saved(folder / "base", family, base_suffix)
    base = getattr(transformers, family + suffix).from_pretrained(folder / "base", num_labels=labels or 2)
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_alpha=5, **settings)).eval()
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter += 0.3 * torch.randn_like(parameter)
    adapted.save_pretrained(folder / "adapter")
    return adapted.requires_grad_(False)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (("Bert", "ForPreTraining", "ForSequenceClassification", 3), {"task_type": "SEQ_CLS", **PATTERNS}),
        (("GPT2", "LMHeadModel", "LMHeadModel"), {"task_type": "CAUSAL_LM", "target_modules": ["c_attn", "wte"]}),
        pytest.param(
            ("Roberta", "ForMaskedLM", "ForTokenClassification", 4),
            {"target_modules": "all-linear", "modules_to_save": ["classifier"], "bias": "all", "lora_bias": True},
            marks=SLOW,
        ),
        pytest.param(
            ("T5", "ForConditionalGeneration", "ForConditionalGeneration"),
            {"task_type": "SEQ_2_SEQ_LM", "target_modules": ["q", "wo", "lm_head"]},
            marks=SLOW,
        ),
    ],
)
def test_a_merged_adapter_computes_what_peft_does(tmp_path, classes, settings):
    reference = save_adapter(tmp_path, *classes, **settings)
    export_model(tmp_path / "merged", import_model(tmp_path / "adapter"))
    inputs = {"input_ids": IDS} | ({"decoder_input_ids": IDS} if classes[0] == "T5" else {})
    assert_near(reloaded(tmp_path / "merged")(**inputs).logits, reference(**inputs).logits)


@SLOW
def test_an_adapter_loads_as_a_model_that_cuts_texts_as_its_tokenizer_does(tmp_path):
    reference = save_adapter(tmp_path, "Bert", "Model", "ForSequenceClassification", task_type="SEQ_CLS")
    (tmp_path / "base/tokenizer_config.json").write_text('{"model_max_length": 8, "truncation_side": "left"}')
    text = "w20 w21 w22 w7 w9 w12 w5 w6 w8"
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "base")(text, truncation=True, return_tensors="pt")
    output = reference(**inputs, output_hidden_states=True)
    model = lmjax.load(tmp_path / "adapter")
    assert_near(model.predict([text])[0]["score"], output.logits.softmax(1).max())
    assert_near(model.embed([text]), output.hidden_states[-1].mean(1))


def test_each_setting_that_is_not_plain_lora_is_refused_by_name(tmp_path):
    peft.LoraConfig(task_type="SEQ_CLS").save_pretrained(tmp_path)
    path = tmp_path / "adapter_config.json"
    original = read_adapter(tmp_path)
    accepted = set()
    for key in [field.name for field in dataclasses.fields(peft.LoraConfig)]:
        path.write_text(json.dumps(original | {key: {"other": 1}}))
        try:
            read_adapter(tmp_path)
            accepted.add(key)
        except UserError as error:
            assert key in str(error)
    shown_by_the_tensors = {"r", "rank_pattern", "bias", "lora_bias", "fan_in_fan_out", "modules_to_save"}
    shown_by_the_tensors |= {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
    followed = {"base_model_name_or_path", "revision", "auto_mapping", "lora_alpha", "alpha_pattern", "use_rslora"}
    idle = {"peft_version", "inference_mode", "lora_dropout", "megatron_core", "qalora_group_size"}
    assert accepted == shown_by_the_tensors | followed | idle | {"runtime_config", "eva_config"}

    peft.IA3Config().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="peft_type='IA3'"):
        read_adapter(tmp_path)


def test_a_base_that_is_gone_is_named(tmp_path):
    with pytest.raises(UserError, match=r"base_model_name_or_path=.*gone`: there is no such file or folder"):
        find_base(tmp_path, {"base_model_name_or_path": str(tmp_path / "gone")})
