import random

import numpy as np
import pytest

from lmjax.data.reading import ReadingContext
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.catalog import TASKS
from tests.promises.interface import assert_has_pinned_keys
from tests.support import TOPICS, evaluate, predict, write_records


def write_schemas(path, count):
    rng, records = random.Random(0), []
    for _ in range(count):
        names, asked = rng.sample(["Ann", rng.choice(["Sue", "Bob"])], 2), rng.randrange(2)
        text = f"{rng.choice(TOPICS['sea'])} {rng.choice(TOPICS['sky'])} {names[0]} met {names[1]}. She left."
        target = {"span1_index": 2 + 2 * asked, "span1_text": names[asked], "span2_index": 5, "span2_text": "She"}
        records.append({"text": text, "target": target, "label": names[asked] == "Ann"})
    return write_records(path, records)


@pytest.mark.slow
def test_schemas_are_learned_as_entailment_under_either_tasks_name(train, tmp_path):
    data = write_schemas(tmp_path / "wsc.jsonl", 300)
    for task in ("wsc", "wnli"):
        model = train(task, data, steps=300)["model"]
        assert evaluate(model, data, task="wsc")["accuracy"] == 100
    (tmp_path / "raw.txt").write_text("whale comet Sue met Ann. She left.\tShe\tSue\tAnn\n")
    (answer,) = predict(model, tmp_path / "raw.txt", task="wsc")
    assert_has_pinned_keys("predict wsc", answer)
    assert (answer["label"], [x["text"] for x in answer["clusters"][0]]) == ("B", ["Ann", "She"])


def test_the_published_schemas_reduce_to_balanced_pairs(shared):
    pairs = list(TASKS["wnli"].read(shared / "wsc" / "WSCollection.xml.gz", ReadOptions(), ReadingContext()))
    assert (len(pairs), sum(pair.label == "1" for pair in pairs)) == (570, 285)
    assert [(pair.texts[1], pair.label) for pair in pairs[:2]] == [
        ("The city councilmen feared violence.", "1"),
        ("The demonstrators feared violence.", "0"),
    ]


def test_a_masked_lm_scores_candidates_as_transformers_does(encoder, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.BertConfig.from_pretrained(encoder, initializer_range=0.3)
    reference = transformers.BertForMaskedLM(config).eval()
    reference.save_pretrained(tmp_path)
    vocabulary = (encoder / "vocab.txt").read_text()
    (tmp_path / "vocab.txt").write_text(vocabulary)

    def likelihood(words):
        ids = [vocabulary.split().index(x) for x in ["[CLS]", *"new york met ann .".split(), *words, "left", "[SEP]"]]
        masked = torch.tensor([[4 if 6 <= place < 6 + len(words) else id for place, id in enumerate(ids)]])
        scores = reference(masked).logits[0].log_softmax(-1)
        return np.mean([scores[place, ids[place]].item() for place in range(6, 6 + len(words))])

    (tmp_path / "raw.txt").write_text("New York met Ann. She left\tShe\tNew York\tAnn\n")
    (answer,) = predict(tmp_path, tmp_path / "raw.txt", task="wsc")
    chances = torch.tensor([likelihood(["new", "york"]), likelihood(["ann"])]).softmax(0)
    assert (answer["label"], answer["score"]) == ("AB"[chances.argmax()], pytest.approx(chances.max().item(), abs=1e-4))
