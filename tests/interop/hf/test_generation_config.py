"""generation_config.json, against transformers' `generate`."""

import json

import jax
import numpy as np
import pytest

import lmjax
from lmjax import UserError
from lmjax.config.generation_settings import GenerationSettings
from lmjax.interop.hf.generation_config import read_generation, write_generation
from lmjax.models.logit_rules import keep_likeliest
from lmjax.tokenizers.loading import load_tokenizer
from tests.interop.references import ids_of, saved, torch, transformers
from tests.support import numbered_tokenizer

pytestmark = pytest.mark.usefixtures("one_torch_thread")

PROMPTS = ["w7 w9 w12 w5 w30 w31 w8 w8 w21", "w11", "w20 w6 w39 w5", "w14 w14", "w33 w25 w10"]
ENDS = list(range(22, 36))
RULES = {"eos_token_id": ENDS, "repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "suppress_tokens": [0, 1, 2, 4]}
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("GPT2", RULES | {"min_length": 5, "bad_words_ids": [[8]], "forced_bos_token_id": 9, "forced_eos_token_id": 6}),
        pytest.param("GPT2", RULES | {"num_beams": 3, "min_new_tokens": 2, "length_penalty": 0.8}, marks=SLOW),
        pytest.param("T5", RULES | {"num_beams": 2, "early_stopping": True, "decoder_start_token_id": 7}, marks=SLOW),
    ],
)
def test_a_models_own_settings_give_transformers_tokens(tmp_path, family, settings):
    suffix = "LMHeadModel" if family == "GPT2" else "ForConditionalGeneration"
    reference = saved(tmp_path, family, suffix)
    reference.generation_config = transformers.GenerationConfig(pad_token_id=0, **settings)
    reference.generation_config.save_pretrained(tmp_path)
    model = lmjax.load(tmp_path)
    lengths = set()
    for prompt, written in zip(PROMPTS, model.generate(PROMPTS, 10), strict=True):
        ids = ids_of(model, prompt)
        expected = reference.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=10)[0].tolist()
        expected = [token for token in expected[ids.shape[1] if family == "GPT2" else 1 :] if token not in ENDS]
        assert model.tokenizer.encode([written])[0].ids.tolist() == expected
        lengths.add(len(expected))
    assert len(lengths) > 1


def test_sampling_keeps_the_tokens_that_transformers_keeps():
    logits = np.random.default_rng(0).normal(size=(50, 30)).astype(np.float32)
    expected = transformers.TopPLogitsWarper(0.8)(None, transformers.TopKLogitsWarper(9)(None, torch.tensor(logits)))
    found = jax.jit(keep_likeliest, static_argnums=1)(logits, GenerationSettings(top_k=9, top_p=0.8))
    np.testing.assert_array_equal(found, expected)


def test_each_setting_is_kept_through_saving_and_export_or_refused_by_name_or_harmless(tmp_path):
    tokenizer = numbered_tokenizer(tmp_path, 20)
    other_values = {"top_p": 0.5, "early_stopping": True, "bad_words_ids": [[5, 6]], "suppress_tokens": [5]}
    unchanged = set()
    for key in [*transformers.GenerationConfig().to_dict(), "a_new_rule"]:
        value = other_values.get(key, 7)
        (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": 3, key: value}))
        try:
            settings = read_generation(tmp_path, {}, 20, tokenizer)
        except UserError as error:
            assert key in str(error)
            continue
        if settings == GenerationSettings():
            unchanged.add(key)
            continue
        assert getattr(settings, key) in (value, (7,), (5,))
        tokenizer.with_settings(generation=settings).save(tmp_path / "saved")
        write_generation(tmp_path, load_tokenizer(tmp_path / "saved"), lmjax.TransformerConfig())
        assert read_generation(tmp_path, {}, 20, tokenizer) == settings
    set_by_the_call = {"do_sample", "temperature", "max_length", "max_new_tokens", "num_return_sequences"}
    for_speed_or_reports = ("cache", "compile", "output_", "assistant", "look", "matching", "prefill", "memory")
    others = {key for key in unchanged - set_by_the_call if not any(word in key for word in for_speed_or_reports)}
    assert others == {
        *("pad_token_id", "bos_token_id", "remove_invalid_values", "return_dict_in_generate"),
        *("transformers_version", "_from_model_config"),
    }


def test_config_json_counts_only_where_there_is_no_generation_config(tmp_path):
    tokenizer = numbered_tokenizer(tmp_path, 20)
    config = {"model_type": "gpt2", "eos_token_id": 9, "num_beams": 4}
    assert read_generation(tmp_path, config, 20, tokenizer) == GenerationSettings(eos_token_id=(9,), num_beams=4)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": 8}')
    assert read_generation(tmp_path, config, 20, tokenizer) == GenerationSettings(eos_token_id=(8,))
