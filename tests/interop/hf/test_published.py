"""Published checkpoints of each family, against transformers."""

import pytest

import lmjax
from lmjax.inference.texts import tokenize_texts
from lmjax.interop.hf.config import read_config
from lmjax.interop.hf.tokenizer import read_model_tokenizer
from tests.interop.references import assert_near, assert_same_layers, reloaded, torch, transformers
from tests.support import evaluate

pytestmark = pytest.mark.slow

TEXTS = ["A naïve café owner spoke 한국어 and didn't  stop. " * 6, "Hi", "Paris is the capital of France."]
AWKWARD = [
    *TEXTS,
    "cafe\u0301 ﬁne Ⅻ ｆｕｌｌ",
    "👩‍👩‍👧 a\u200bb\u00a0c\u2028d",
    " İstanbul\tßẞ\n\nहिन्दी 中文 ",
    "``x'' \x00\ufffd",
    "[MASK] <s>",
]


def same_tokens(model, folder, pairs=True):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for text in AWKWARD:
        assert model.inputs([text]).ids[0].tolist() == theirs(text).input_ids, text
    if pairs:
        framed = model.tokenizer.prepare_for_model(*model.tokenizer.encode(TEXTS[1:]), 64)
        assert framed.ids.tolist() == theirs(*TEXTS[1:]).input_ids
    return theirs


@pytest.mark.parametrize(
    ("name", "required"),
    [
        ("google-bert/bert-base-uncased", True),
        pytest.param("google-bert/bert-base-multilingual-cased", True, marks=pytest.mark.outside_ci),
        ("FacebookAI/roberta-base", True),
        ("FacebookAI/xlm-roberta-base", True),
        ("albert/albert-base-v2", False),
        ("answerdotai/ModernBERT-base", False),
    ],
)
def test_a_masked_lm_gives_transformers_tokens_layers_and_guesses(hub, name, required):
    folder = hub(name, weights=True, required=required)
    model, reference = lmjax.load(folder), transformers.AutoModelForMaskedLM.from_pretrained(folder).eval()
    tokenizer = same_tokens(model, folder)
    assert_same_layers(model, reference, TEXTS)
    expected = transformers.pipeline("fill-mask", reference, tokenizer=tokenizer)(
        f"Paris is the {tokenizer.mask_token}."
    )
    guesses = model.fill_mask("Paris is the [MASK].")
    assert [guess["token"] for guess in guesses] == [guess["token_str"].strip() for guess in expected]
    assert [guess["score"] for guess in guesses] == pytest.approx([guess["score"] for guess in expected], abs=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        pytest.param("openai-community/gpt2", marks=pytest.mark.outside_ci),
        "google-t5/t5-small",
        "google/flan-t5-small",
    ],
)
def test_a_writer_gives_transformers_tokens_layers_and_greedy_text_also_once_exported(hub, name, tmp_path):
    folder, causal = hub(name, weights=True), "gpt2" in name
    kind = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM
    model, reference = lmjax.load(folder), kind.from_pretrained(folder).eval()
    tokenizer = same_tokens(model, folder, pairs=not causal)
    assert_same_layers(model, reference, TEXTS)
    lmjax.run(lmjax.ExportConfig(model=str(folder), format="hf", output=str(tmp_path)))
    same_tokens(model, tmp_path)
    prompts = ["translate English to German: The house is small, and so is", "Who wrote"]
    for peer in (reference, reloaded(tmp_path)):
        for prompt, written in zip(prompts, model.generate(prompts, 16), strict=True):
            inputs = tokenizer(prompt, return_tensors="pt")
            tokens = peer.generate(**inputs, max_new_tokens=16, do_sample=False)[
                0, inputs.input_ids.shape[1] * causal :
            ]
            assert written == tokenizer.decode(tokens, skip_special_tokens=True)


def test_minilm_embeds_as_its_model_card_does(hub):
    folder = hub("sentence-transformers/all-MiniLM-L6-v2", weights=True)
    tokenizer, reference = (
        kind.from_pretrained(folder) for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    with torch.no_grad():
        mean = reference(**tokenizer(TEXTS[2], return_tensors="pt")).last_hidden_state[0].mean(0)
    assert_near(lmjax.load("sentence-transformers/all-MiniLM-L6-v2").embed(TEXTS)[2], mean / mean.norm())


def test_all_mpnet_gives_transformers_tokens(hub):
    folder = hub("sentence-transformers/all-mpnet-base-v2")
    tokenizer = read_model_tokenizer(folder, read_config(folder / "config.json").hf_config).tokenizer
    expected = transformers.AutoTokenizer.from_pretrained(folder)(AWKWARD).input_ids
    assert [sequence.ids.tolist() for sequence in tokenize_texts(tokenizer, AWKWARD, 512)] == expected


@pytest.mark.outside_ci
def test_t5_small_scores_88_on_sst2_without_fine_tuning(hub, shared):
    scores = evaluate(hub("google-t5/t5-small", weights=True), shared / "glue", task="sst2")
    assert scores["examples"] == 872 and scores["accuracy"] >= 88
