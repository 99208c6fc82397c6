import json

import numpy as np
import pytest

import lmjax
from lmjax import UserError
from tests.support import evaluate, numbered_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SHAPES = {
    "Bert": {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12},
    "DistilBert": {"dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 12},
}
TEXT, IDS = "w7 w9 w12 w5", [2, 7, 9, 12, 5, 3]
both = pytest.mark.parametrize("family", SHAPES)


def saved(folder, family, head, labels=None, **settings):
    torch.manual_seed(1)
    settings |= {"id2label": dict(enumerate(labels))} if labels else {}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=20, initializer_range=0.5, **SHAPES[family], **settings
    )
    reference = getattr(transformers, f"{family}For{head}")(config).eval().requires_grad_(False)
    reference.save_pretrained(folder)
    numbered_tokenizer(folder, 20)
    return reference


@both
def test_a_sequence_head_gives_transformers_probabilities_also_once_saved(tmp_path, family):
    labels = ["x", "y", "z"]
    chances = saved(tmp_path, family, "SequenceClassification", labels)(torch.tensor([IDS])).logits[0].softmax(0)
    lmjax.load(tmp_path).save(tmp_path / "ours")
    for folder in (tmp_path, tmp_path / "ours"):
        expected = {"label": labels[chances.argmax()], "score": pytest.approx(chances.max().item(), abs=1e-5)}
        assert lmjax.load(folder).predict([TEXT]) == [expected]


@pytest.mark.parametrize(("stated", "read"), [(8, 8), (10**30, 14), (1e30, 14), (None, 14)])
def test_a_classifier_cuts_texts_where_transformers_does_also_once_exported(tmp_path, stated, read):
    reference = saved(tmp_path, "Bert", "SequenceClassification", "xyz")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"model_max_length": stated}))
    text, ids = " ".join([TEXT] * 3), [2, *(IDS[1:-1] * 3)[: read - 2], 3]
    chances = reference(torch.tensor([ids])).logits[0].softmax(0)
    expected = [{"label": "xyz"[chances.argmax()], "score": pytest.approx(chances.max().item(), abs=1e-5)}]
    assert lmjax.load(tmp_path).predict([text]) == expected
    lmjax.run(lmjax.ExportConfig(model=str(tmp_path), format="hf", output=str(tmp_path / "hf")))
    assert transformers.pipeline("text-classification", str(tmp_path / "hf"), truncation=True)([text]) == expected


def test_heads_for_a_number_and_for_several_labels_take_pairs(tmp_path):
    pair = torch.tensor([[2, 7, 3, 9, 3]]), None, torch.tensor([[0, 0, 0, 1, 1]])
    value = saved(tmp_path / "a", "Bert", "SequenceClassification", num_labels=1)(*pair).logits.item()
    assert lmjax.load(tmp_path / "a").predict([("w7", "w9")]) == [{"value": pytest.approx(value, abs=1e-5)}]
    reference = saved(
        tmp_path / "b", "Bert", "SequenceClassification", "abcdef", problem_type="multi_label_classification"
    )
    chances = {
        label: x for label, x in zip("abcdef", reference(*pair).logits[0].sigmoid().tolist(), strict=True) if x > 0.5
    }
    (answer,) = lmjax.load(tmp_path / "b").predict([("w7", "w9")])
    assert chances and dict(zip(answer["labels"], answer["scores"], strict=True)) == pytest.approx(chances, abs=1e-5)


@both
def test_a_token_head_gives_transformers_tags(tmp_path, family):
    labels = ["NOUN", "VERB", "DET", "ADJ", "X"]
    logits = saved(tmp_path, family, "TokenClassification", labels)(torch.tensor([IDS])).logits[0, 1:-1]
    assert [x["label"] for x in lmjax.load(tmp_path).predict([TEXT])[0]["entities"]] == [
        labels[n] for n in logits.argmax(-1)
    ]


@both
def test_a_span_head_gives_the_best_span_of_transformers_logits(tmp_path, family):
    types = {"token_type_ids": torch.tensor([[0] * 3 + [1] * 5])} if family == "Bert" else {}
    output = saved(tmp_path, family, "QuestionAnswering")(torch.tensor([[2, 6, 3, *IDS[1:]]]), **types)
    starts, ends = output.start_logits[0, 3:-1].softmax(0), output.end_logits[0, 3:-1].softmax(0)
    score, first, last = max(((starts[a] * ends[b]).item(), a, b) for a in range(4) for b in range(a, 4))
    (answer,) = lmjax.load(tmp_path).predict([("w6", TEXT)])
    assert (answer["answer"].split(), answer["score"]) == (
        TEXT.split()[first : last + 1],
        pytest.approx(score, abs=1e-5),
    )


def test_distilberts_masked_lm_gives_transformers_guesses(tmp_path):
    chances = saved(tmp_path, "DistilBert", "MaskedLM")(torch.tensor([[2, 7, 4, 3]])).logits[0, 2].softmax(0)
    scores = [guess["score"] for guess in lmjax.load(tmp_path).fill_mask("w7 [MASK]")]
    np.testing.assert_allclose(scores, chances.topk(5).values, atol=1e-5)


def test_labels_in_another_order_are_matched_by_name(tmp_path):
    best = saved(tmp_path, "Bert", "SequenceClassification")(torch.tensor([IDS])).logits.argmax().item()
    (tmp_path / "dev.tsv").write_text(f"sentence\tlabel\n{TEXT}\t{best}\n")
    settings = json.loads((tmp_path / "config.json").read_text())

    def accuracy(names, **flags):
        (tmp_path / "config.json").write_text(json.dumps(settings | {"id2label": dict(enumerate(names))}))
        return evaluate(tmp_path, tmp_path / "dev.tsv", task="sst2", **flags)["accuracy"]

    assert [accuracy(x) for x in (["NEGATIVE", "POSITIVE"], ["POSITIVE", "NEGATIVE"], ["LABEL_0", "LABEL_1"])] == [
        100,
        0,
        100,
    ]
    with pytest.raises(UserError, match=r"\(bad, good\).*`labels`"):
        accuracy(["bad", "good"])
    assert accuracy(["bad", "good"], labels=("0", "1")) == 100


@pytest.mark.slow
@pytest.mark.outside_ci
def test_the_published_distilbert_gets_794_of_872_on_sst2(hub, shared):
    folder = hub("distilbert/distilbert-base-uncased-finetuned-sst-2-english", weights=True)
    scores = evaluate(folder, shared / "glue" / "SST-2", task="sst2")
    assert (scores["examples"], scores["accuracy"]) == (872, pytest.approx(100 * 794 / 872))
