"""The grammar probe's scores, against transformers and against ELMo's own held-out loss."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import lmjax
from tests.interop.references import torch, transformers
from tests.support import ROOT, write_records

pytestmark = pytest.mark.usefixtures("one_torch_thread")

PAIRS = [
    ("w5 w6 w7", "w5 w8 w7", "agreement"),
    ("w9 w10", "w10 w9 w11 w12", "agreement"),
    ("w20 w21 w22 w23", "w30 w21 w22 w23", "s-selection"),
    ("w5 zebra", "w5 okapi", "argument_structure"),
]


def probe(model, data, folder, **settings):
    """Returns the result, and the scores of each pair's two sentences."""
    scores = folder / "scores.csv"
    result = lmjax.run(
        lmjax.ProbeConfig(kind="grammar", model=model, data=data, output=folder, scores=scores, **settings)
    )
    rows = list(csv.DictReader(scores.read_text(encoding="utf-8-sig").splitlines()))
    return result, {row[f"sentence_{kind}"]: float(row[f"score_{kind}"]) for row in rows for kind in ("good", "bad")}


def likelihood(reference, ids):
    ids = torch.tensor([ids])
    return -float(reference(ids, labels=ids).loss) * (ids.shape[1] - 1)


def pseudo_likelihood(reference, ids, mask_id):
    positions = torch.arange(1, len(ids) - 1)
    masked = torch.tensor(ids).repeat(len(positions), 1)
    masked[positions - 1, positions] = mask_id
    log_probs = reference(masked).logits.log_softmax(-1)
    return float(log_probs[positions - 1, positions, ids[1:-1]].sum())


@pytest.mark.parametrize("family", ["Bert", "GPT2"])
def test_scores_are_transformers_and_accuracy_follows_from_them(tiny, tmp_path, family):
    folder, reference = tiny(family)
    keys = ("sentence_good", "sentence_bad", "linguistics_term")
    records = [dict(zip(keys, pair, strict=True)) for pair in [*PAIRS, ("w5", "", "agreement")]]
    write_records(tmp_path / "pairs.jsonl", records)
    result, scores = probe(folder, tmp_path / "pairs.jsonl", tmp_path)

    expected = {}
    for text in scores:
        ids = [int(word[1:]) if word[0] == "w" else 1 for word in text.split()]
        expected[text] = (
            likelihood(reference, ids) if family == "GPT2" else pseudo_likelihood(reference, [2, *ids, 3], 4)
        )
    assert scores == pytest.approx(expected, abs=1e-3)
    credits = [(1 + np.sign(expected[good] - expected[bad])) / 2 for good, bad, _ in PAIRS]
    assert result["accuracy"] == 100 * np.mean(credits)
    assert result["phenomena"] == {
        "agreement": {"accuracy": 100 * np.mean(credits[:2]), "examples": 2},
        "argument_structure": {"accuracy": 100 * np.mean(credits[2:]), "examples": 2},
    }
    assert (result["ties"], result["with_unknown_words"], result["left_out"]) == (1, 1, {"empty_text": 1})
    assert Path(result["picture"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-bert/bert-base-uncased"])
def test_published_models_score_blimp_as_in_transformers(hub, shared, tmp_path, name):
    folder = hub(name, weights=True)
    _, scores = probe(folder, shared / "blimp", tmp_path, sample=4)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    kind = transformers.AutoModelForCausalLM if "gpt2" in name else transformers.AutoModelForMaskedLM
    reference = kind.from_pretrained(folder).eval().requires_grad_(False)
    assert len(scores) == 8
    for text, score in scores.items():
        ids = tokenizer(text).input_ids
        if "gpt2" in name:
            assert score == pytest.approx(likelihood(reference, [tokenizer.bos_token_id, *ids]), abs=1e-3)
        else:
            assert score == pytest.approx(pseudo_likelihood(reference, ids, tokenizer.mask_token_id), abs=1e-3)


def test_elmo_scores_a_sentence_by_both_of_its_directions(elmo, tmp_path):
    sentence = "The goat and the barn."
    config = lmjax.ProbeConfig(kind="grammar", model=elmo, sentence=sentence, output=tmp_path)
    result = json.loads(json.dumps(lmjax.run(config)))

    model = lmjax.load(elmo)
    ids = model.inputs([sentence]).ids[0]
    softmax = {name: torch.tensor(np.array(array)) for name, array in model.weights["softmax"].items()}
    forward, backward = (
        (states @ softmax["table"].T + softmax["bias"]).log_softmax(-1)
        for states in torch.tensor(model.encode([sentence])[0].layers[-1]).chunk(2, dim=-1)
    )
    places = np.arange(len(ids) - 1)
    expected = (forward[places, ids[1:]].sum() + backward[places + 1, ids[:-1]].sum()) / 2
    assert result["score"] == pytest.approx(float(expected), abs=1e-3)
    assert result["tokens"] == ["[CLS]", "The", "goat", "and", "the", "barn", ".", "[SEP]"]
    assert result["score"] > lmjax.run(lmjax.override(config, {"sentence": "goat The the and barn."}))["score"] + 5


@pytest.mark.parametrize("name", ["t5", "vectors"])
def test_a_model_that_scores_no_sentence_is_refused(tmp_path, name):
    model = ROOT / "tests/promises/v1" / name
    with pytest.raises(lmjax.UserError, match="cannot say how likely"):
        lmjax.run(lmjax.ProbeConfig(kind="grammar", model=model, sentence="The goat.", output=tmp_path))
