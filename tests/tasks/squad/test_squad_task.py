import json
import random

import pytest

import lmjax
from lmjax import UserError
from tests.promises.interface import assert_has_pinned_keys
from tests.support import TOPICS, evaluate, predict, rescore


def passage(rng, words, answer):
    filler = rng.choices(TOPICS["sea"] + TOPICS["farm"], k=words)
    filler.insert(rng.randint(0, words), answer)
    return " ".join(filter(None, filler))


def write_squad(path, count, words=40, unanswerable=0.3, seed=0):
    rng, paragraphs = random.Random(seed), []
    for number in range(count):
        answer = "" if rng.random() < unanswerable else rng.choice(["New York", "Rome"])
        context = passage(rng, rng.randint(3, words), answer)
        answers = [{"text": answer, "answer_start": context.index(answer)}] if answer else []
        paragraphs.append({"context": context, "qas": [{"id": f"q{number}", "question": "Where?", "answers": answers}]})
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    return path


@pytest.fixture(scope="module")
def reader(train, tmp_path_factory):
    return train("squad", write_squad(tmp_path_factory.mktemp("squad") / "v2.json", 300))


def test_a_reader_learns_to_answer_and_to_abstain_and_keeps_its_threshold(reader):
    assert (reader["exact_match"], reader["exact_match_unanswerable"]) == (100, 100)
    assert lmjax.load(reader["model"]).description.head.task.threshold == reader["threshold"] != 0
    assert_has_pinned_keys("finetune squad", reader)


def test_an_answer_is_found_in_any_window_of_a_long_passage(reader, tmp_path):
    scores = evaluate(reader["model"], write_squad(tmp_path / "long.json", 40, words=300, unanswerable=0, seed=1))
    assert (scores["examples"], scores["f1"]) == (40, 100)


def test_offsets_index_the_users_context(reader, tmp_path):
    context = "🙂 cafe\u0301 goat  New   York barn"
    (tmp_path / "asked.txt").write_text(f"Where?\t{context}\nWhere?\tgoat barn\nWhere?\t\n", encoding="utf-8")
    found, nothing, empty = predict(reader["model"], tmp_path / "asked.txt")
    assert_has_pinned_keys("predict squad", found)
    assert found["answer"] == context[found["start"] : found["end"]] == "New   York"
    assert [(x["answer"], x["start"]) for x in (nothing, empty)] == [("", None)] * 2
    assert lmjax.load(reader["model"]).predict([{"question": "Where?", "context": context}])[0]["end"] == found["end"]
    assert predict(reader["model"], tmp_path / "asked.txt", threshold=1e9)[1]["answer"]


def test_predictions_are_written_and_scored_in_the_official_format(reader, tmp_path, caplog):
    data, output = write_squad(tmp_path / "dev.json", 20, seed=2), tmp_path / "answers.json"
    counts = {"examples": 20, "empty": 0, "cut": 0, "left_out": {}}
    assert predict(reader["model"], data, output=str(output)) == counts | {"output": str(output)}
    answers = json.loads(output.read_text())
    assert list(answers) == [f"q{number}" for number in range(20)] and set(answers.values()) == {"", "Rome", "New York"}
    assert rescore("squad", data, output)["exact_match"] == 100
    output.write_text(json.dumps({id: text for id, text in answers.items() if text}))
    assert rescore("squad", data, output)["exact_match"] == 5 * sum(map(bool, answers.values()))
    assert "has no prediction for" in caplog.text
    with pytest.raises(UserError, match="`overwrite`"):
        predict(reader["model"], data, output=str(output))
