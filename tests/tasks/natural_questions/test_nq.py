import json
import random

import pytest

import lmjax
from tests.promises.interface import assert_has_pinned_keys
from tests.support import TOPICS, predict, report_of, rescore, write_records


def passage(rng, words, answer):
    filler = rng.choices(TOPICS["sea"] + TOPICS["farm"], k=words)
    filler.insert(rng.randint(0, words), answer)
    return " ".join(filter(None, filler))


def page(rng, number):
    """The long answer names a person. With a city, that is the short answer; with a comet, it is yes."""
    kind, tokens, candidates = ["none", "long", "short", "yes"][number % 4], [], []
    annotation = {"long_answer": {"start_token": -1, "end_token": -1}, "short_answers": [], "yes_no_answer": "NONE"}
    for is_gold in rng.sample([kind != "none", False, False], 3):
        words = {"long": "Ann", "short": "Sue Rome", "yes": "Bob comet"}[kind] if is_gold else ""
        start = len(tokens)
        tokens += ["<P>", *passage(rng, 6, words).split(), "</P>"]
        candidates.append({"start_token": start, "end_token": len(tokens), "top_level": True})
        if is_gold:
            annotation |= {"long_answer": candidates[-1], "yes_no_answer": "YES" if kind == "yes" else "NONE"}
    if kind == "short":
        annotation["short_answers"] = [{"start_token": tokens.index("Rome"), "end_token": tokens.index("Rome") + 1}]
    record = {"example_id": 2**62 + number, "question_text": "what", "document_text": " ".join(tokens)}
    return record | {"long_answer_candidates": candidates, "annotations": [annotation]}


@pytest.fixture(scope="module")
def pages(train, tmp_path_factory):
    rng, folder = random.Random(0), tmp_path_factory.mktemp("nq")
    for name, count in (("train", 200), ("dev", 20)):
        write_records(folder / f"{name}.jsonl", [page(rng, number) for number in range(count)])
    return folder, train("nq", folder, {"pooling": "mean"}, steps=250)


def test_long_short_yes_and_no_answers_are_learned_and_written_officially(pages):
    folder, result = pages
    assert (result["long_f1"], result["short_f1"], result["examples"]) == (100, 100, 20)
    assert_has_pinned_keys("finetune nq", result)
    written = report_of(result) / "predictions.json"
    assert json.loads(written.read_text())["predictions"][3]["example_id"] == 2**62 + 3
    assert rescore("nq", folder, written)["short_f1"] == 100
    answers = predict(result["model"], folder / "dev.jsonl")[:4]
    assert [(bool(x["long_answer"]), x["answer"]) for x in answers] == [
        (False, ""),
        (True, ""),
        (True, "Rome"),
        (True, "yes"),
    ]


def test_raw_text_is_answered_by_paragraph(pages):
    text = "goat barn whale\n\nbarn goat Sue Rome whale\nisland storm\n\nanchor"
    answer, empty = lmjax.load(pages[1]["model"]).predict([("what", text), ("what", "")])
    guess = answer["guess"]
    assert_has_pinned_keys("predict nq", answer)
    assert_has_pinned_keys("predict nq guess", guess)
    assert (guess["long"], guess["shorts"]) == ((3, 10), ((6, 7),)) and empty["long_answer"] is None


@pytest.mark.parametrize("name", ["original_dev_1.json", "simplified_train_1.json", "simplified_test_1.json"])
def test_published_pages_are_answered(pages, shared, name):
    (answer,) = predict(pages[1]["model"], shared / "nq" / f"{name}.gz")
    (start, end), shorts = answer["guess"]["long"], answer["guess"]["shorts"]
    assert all(start <= first < after <= end for first, after in shorts)
