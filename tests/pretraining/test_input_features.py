"""The case and match features, and the start from spectral vectors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax import UserError
from lmjax.data.batching.pretraining_rows import RowSampler
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.pretraining.objectives.masking import Masker
from lmjax.pretraining.spectral_init import token_vectors
from lmjax.tokenizers.offsets import letter_cases
from tests.support import numbered_tokenizer, tiny_finetuning, tiny_pretraining, write_rows, write_table


@given(st.text(max_size=12), st.data())
def test_a_tokens_case_is_that_of_its_first_and_last_characters(text, data):
    start = data.draw(st.integers(0, len(text)))
    token = text[start : (end := data.draw(st.integers(start, len(text))))]
    expected = token[:1].isupper() * (1 + token[-1:].isupper())
    assert letter_cases(text, np.array([[start, end]])).tolist() == [expected]


def test_rows_carry_each_tokens_case_and_a_mask_hides_it(tmp_path):
    tokenizer = numbered_tokenizer(tmp_path, 12).with_case_feature(True)
    ((ids, starts),) = tokenizer.encode_for_corpus(["W5 w6 W5 w7. " * 50])
    source = RowSampler(TokenStream(ids, starts, np.array([0])), tokenizer.specials, 32, 0, "next", cases=True)
    rows = source.rows(np.arange(4))
    assert (rows.inputs.cases == (rows.inputs.ids == 5)).all()
    masker = Masker(tokenizer, 0.5, mask_probability=1.0, random_probability=0.0)
    masked = masker.make_batch(rows, np.arange(4, dtype=np.uint64))["inputs"]
    assert (masked.cases == (masked.ids == 5)).all() and 0 < masked.cases.sum() < rows.inputs.cases.sum()


@pytest.mark.slow
def test_a_saved_model_tells_capitals_and_shared_words(corpus, tmp_path):
    lmjax.run(tiny_pretraining(corpus, tmp_path / "run", {"data.final_length": None}, "fast_hour"))
    words = ["goat", "barn", "whale", "storm", "comet", "orbit"]
    rows = [
        [f(a), b, f"{a == b} {f.__name__}"] for a in words for b in [*words, *[a] * 4] for f in (str.lower, str.title)
    ]
    table = write_rows(tmp_path / "a.csv", [["body", "other", "topic"], *rows])
    result = lmjax.run(tiny_finetuning(tmp_path / "run", table, tmp_path / "tuned", {"text_pair": "other"}))
    answers = lmjax.load(result["model"]).predict([("Pilot", "pilot"), ("pilot", "anchor")])
    assert [answer["label"] for answer in answers] == ["True title", "False lower"]
    with pytest.raises(UserError, match="case_feature"):
        lmjax.run(lmjax.ExportConfig(model=result["model"], output=str(tmp_path / "hf")))


@pytest.mark.slow
def test_transformers_reads_pairs_as_an_exported_portable_hour_does(corpus, tmp_path):
    import transformers

    lmjax.run(tiny_pretraining(corpus, tmp_path / "run", {"data.final_length": None}, "portable_hour"))
    changes = {"text_pair": "other", "pooling": None, "train.steps": 30}
    tuned = lmjax.run(tiny_finetuning(tmp_path / "run", write_table(tmp_path / "a.csv"), tmp_path / "tuned", changes))
    lmjax.run(lmjax.ExportConfig(model=tuned["model"], output=str(tmp_path / "hf")))

    pair = ("The goat and the barn.", "The whale and the goat.")
    (ours,) = lmjax.load(tuned["model"]).predict([pair])
    theirs = transformers.pipeline("text-classification", str(tmp_path / "hf"))({"text": pair[0], "text_pair": pair[1]})
    assert (theirs["label"], theirs["score"]) == (ours["label"], pytest.approx(ours["score"], abs=1e-4))


def test_other_objectives_refuse_the_features(corpus, tmp_path):
    with pytest.raises(UserError, match="for a masked LM"):
        lmjax.run(tiny_pretraining(corpus, tmp_path, {"model.case_feature": True}, "electra_tiny"))


def test_tokens_with_like_neighbours_start_alike():
    random = np.random.default_rng(0)
    ids = (5 + 10 * random.integers(0, 2, (400, 1)) + random.integers(0, 10, (400, 20))).ravel().astype(np.uint16)
    vectors = token_vectors([TokenStream(ids, ids, np.array([0]))], 27, 2, 0)
    cosines = vectors[5:25] @ vectors[5:25].T
    assert cosines[:10, :10].min() > 0.9 and abs(cosines[:10, 10:]).max() < 0.4 and not vectors[25:].any()
