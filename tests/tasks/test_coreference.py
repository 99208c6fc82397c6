import random

import numpy as np
import pytest

import lmjax
from lmjax import UserError
from lmjax.data.batching.inference_batches import document_batches
from lmjax.data.reading import ReadingContext
from lmjax.models.task_model import encode_layers
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.catalog import TASKS
from tests.promises.interface import assert_has_pinned_keys
from tests.support import TOPICS, evaluate, predict, report_of, rescore, write_records, write_rows

NAMES = {"Ann": "(0)", "Sue": "(1)", "Bob": "(2)", "New York": "(3 3)"}


def write_stories(path, count, seed=0):
    """Each is longer than the encoder, and a name's mentions form its cluster."""
    rng, lines = random.Random(seed), []
    for number in range(count):
        lines.append(f"#begin document (story{number}); part 000")
        for name in rng.choices(list(NAMES), k=14):
            words = [*zip(name.split(), NAMES[name].split(), strict=True), (rng.choice(TOPICS["sea"]), "-"), (".", "-")]
            lines += [f"story{number} 0 {index} {word} {mark}" for index, (word, mark) in enumerate(words)] + [""]
        lines.append("#end document")
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="module")
def linker(train, tmp_path_factory):
    return train("coref", write_stories(tmp_path_factory.mktemp("coref") / "stories.conll", 30))


def test_clusters_are_learned_across_pieces_and_written_for_the_official_scorer(linker, tmp_path):
    assert (linker["f1"], linker["examples"]) == (100, 3)
    assert_has_pinned_keys("finetune coref", linker)
    data, output = write_stories(tmp_path / "new.conll", 2, seed=1), tmp_path / "out.conll"
    predict(linker["model"], data, output=str(output))
    assert rescore("coref", data, output)["f1"] == 100
    assert (report_of(linker) / "predictions.conll").read_text().startswith("#begin document (story")


def test_raw_text_gets_clusters_with_its_own_offsets(linker):
    text = "Ann whale.  New York storm. " + "Sue anchor. " * 12 + "New\nYork island. Ann sailor."
    answer, empty = lmjax.load(linker["model"]).predict([text, ""])
    clusters = [[text[x["start"] : x["end"]] for x in cluster] for cluster in answer["clusters"]]
    assert clusters == [["Ann"] * 2, ["New York", "New\nYork"], ["Sue"] * 12] and empty == {"clusters": []}


def test_a_document_in_pieces_gets_the_vectors_of_each_piece_alone(linker):
    model = lmjax.load(linker["model"])
    words = TOPICS["sea"] * 7
    ((window,),) = model.description.head.task.featurize(
        [model.description.head.task.parse_input(" ".join(words))], model.tokenizer, 32
    )
    inputs = next(document_batches([window.text], 32)).inputs()
    vectors = encode_layers(model.module.bind({"params": model.params}), inputs, 32, every=False)[0, :, 0]
    alone = [piece.layers[-1] for piece in model.encode([" ".join(words[:30]), " ".join(words[30:])])]
    np.testing.assert_allclose(vectors[:46], np.concatenate(alone), atol=1e-5)


def write_gap(path, count):
    rng, rows = random.Random(0), ["ID Text Pronoun Pronoun-offset A A-offset A-coref B B-offset B-coref".split()]
    for number in range(count):
        (a, b), pronoun = rng.sample(["Ann", "Sue", "Bob", "Tom"], 2), rng.choice(["he", "she"])
        text = f"{a} met {b} {'goat ' * rng.choice([0, 2, 40])}and {pronoun} left"
        truths = [name == {"he": "Bob", "she": "Ann"}[pronoun] for name in (a, b)]
        rows.append([number, text, pronoun, text.rindex(pronoun), a, 0, truths[0], b, 8, truths[1]])
    return write_rows(path, rows)


@pytest.mark.slow
def test_gap_is_learned_even_where_the_mentions_lie_further_apart_than_the_model_reads(train, tmp_path):
    data = write_gap(tmp_path / "gap.csv", 300)
    result = train("gap", data)
    assert_has_pinned_keys("finetune gap", result)
    assert (result["f1_masculine"], result["f1_feminine"], result["bias"]) == (100, 100, 1)
    predict(result["model"], data, output=str(tmp_path / "system.tsv"))
    assert rescore("gap", data, tmp_path / "system.tsv")["f1"] == 100
    model = lmjax.load(result["model"])
    given = [("Tom met Ann and she left", "she", "Tom", (8, 11)), ("Tom met Sue and he left", "he", "Tom", "Sue")]
    found, neither = model.predict(given)
    assert_has_pinned_keys("predict gap", found)
    assert found["clusters"] == [[{"start": 8, "end": 11, "text": "Ann"}, {"start": 16, "end": 19, "text": "she"}]]
    assert (found["label"], neither["label"], neither["clusters"]) == ("B", "neither", [])
    with pytest.raises(UserError, match="'Bob' is neither a phrase"):
        model.predict([("Tom met Ann and she left", "she", "Tom", "Bob")])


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
