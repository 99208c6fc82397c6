"""Beam search and its limits, against transformers' `generate`."""

from itertools import takewhile

import jax
import numpy as np
import pytest

import lmjax
from lmjax.data.text_files import read_lines
from lmjax.models.beam_search import top_k
from tests.interop.references import ids_of, saved, torch, transformers
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("one_torch_thread")

PROMPTS = ["w7 w9 w12 w5 w30 w31 w8 w8 w21", "w11", "w20 w6 w39 w5", "w14 w14"]


@pytest.mark.parametrize("seed", range(3))
def test_top_k_by_blocks_equals_a_stable_sort_also_with_ties_and_excluded_columns(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 400, (6, 1000)).astype(np.float32)
    scores[0, 2:] = -np.inf
    scores[1, -1] = 500
    expected = np.argsort(-scores, kind="stable")[:, :4]
    values, columns = jax.jit(top_k, static_argnums=1)(scores, 4)
    np.testing.assert_array_equal(columns, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(scores, expected, 1))


@pytest.mark.parametrize(
    ("family", "suffix"),
    [
        ("T5", "ForConditionalGeneration"),
        pytest.param("GPT2", "LMHeadModel", marks=pytest.mark.slow),
        pytest.param("Qwen3", "ForCausalLM", marks=pytest.mark.slow),
    ],
)
def test_a_batch_gets_what_transformers_writes_for_each_prompt_alone(tmp_path, caplog, family, suffix):
    reference = saved(tmp_path, family, suffix)
    # No text can end, so each runs through every size of the cache, up to its own limit.
    reference.generation_config = transformers.GenerationConfig(
        pad_token_id=0, eos_token_id=3, decoder_start_token_id=0, suppress_tokens=[0, 1, 2, 3, 4]
    )
    reference.generation_config.save_pretrained(tmp_path)
    model = lmjax.load(tmp_path)
    for prompt, written in zip(PROMPTS, model.generate(PROMPTS, beams=3, length_penalty=0.7), strict=True):
        ids = ids_of(model, prompt)
        limit = 32 + 2 * ids.shape[1] if family == "T5" else 32
        expected = reference.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=limit, num_beams=3, length_penalty=0.7
        )
        assert model.tokenizer.encode([written])[0].ids.tolist() == expected[0, -limit:].tolist()
    assert (f"before their end: {len(PROMPTS)}." in caplog.text) == (family == "T5")


@pytest.mark.slow
def test_a_large_batch_that_is_packed_and_then_shrinks_gets_transformers_texts_too(tmp_path):
    reference = saved(tmp_path, "T5", "ForConditionalGeneration")
    ends = list(range(30, 36))
    reference.generation_config = transformers.GenerationConfig(
        pad_token_id=0,
        eos_token_id=ends,
        decoder_start_token_id=0,
        suppress_tokens=[1, 2, 3, 4],
        no_repeat_ngram_size=1,
    )
    reference.generation_config.save_pretrained(tmp_path)
    model = lmjax.load(tmp_path)
    rng = np.random.default_rng(0)
    prompts = [" ".join(f"w{token}" for token in rng.integers(5, 40, rng.integers(1, 19))) for _ in range(60)]
    inputs = model.inputs(prompts)
    ids, mask = (torch.tensor(field).long() for field in (inputs.ids, inputs.segments))
    rows = reference.generate(ids, attention_mask=mask, max_new_tokens=20, num_beams=4).tolist()
    expected = [list(takewhile(lambda token: token not in ends, row[1:])) for row in rows]
    written = model.generate(prompts, max_tokens=20, beams=4)
    assert [encoding.ids.tolist() for encoding in model.tokenizer.encode(written)] == expected
    assert len(set(map(len, expected))) > 3


@pytest.mark.slow
def test_t5_small_translates_as_in_transformers(hub, shared, cli, tmp_path):
    folder = hub("google-t5/t5-small", weights=True)
    sources = [line.strip() for line in read_lines(shared / "multi30k/val.en.gz")][:8]
    (tmp_path / "val.en").write_text("\n".join(sources))
    _, written, _ = cli(f"generate --model={folder} --input=val.en --languages en de --beams=4")

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer([f"translate English to German: {text}" for text in sources], padding=True, return_tensors="pt")
    ids = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).generate(**inputs, num_beams=4, max_new_tokens=96)
    assert [output["text"] for output in written] == tokenizer.batch_decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beams": 0}, "`beams` must be from 1"),
        ({"beams": 2, "temperature": 1.0}, "samples nothing"),
        ({"length_penalty": 2.0}, "Give `beams` above 1"),
        ({"max_tokens": 0}, "must be positive"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, message):
    with pytest.raises(lmjax.UserError, match=message):
        lmjax.load(ROOT / "tests/promises/v1/t5").generate(["The goat"], **settings)
