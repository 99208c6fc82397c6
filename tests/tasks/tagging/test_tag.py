import json
import random
import unicodedata

import numpy as np
import pytest

import lmjax
from lmjax import UserError
from lmjax.data.reading import ReadingContext
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import EmptyInput
from lmjax.tasks.catalog import TASKS
from tests.promises.interface import assert_has_pinned_keys
from tests.support import evaluate, predict, report_of, rescore

seqeval = pytest.importorskip("seqeval.metrics")

PHRASES = [[("Ann", "I-PER")], [("Bobs", "I-PER")], [("New", "I-LOC"), ("York", "I-LOC")], [("Rome", "I-LOC")]]


def sentences(count, longest, seed=0):
    """In IOB1, as CoNLL-2003 is."""
    rng = random.Random(seed)

    def phrase():
        return [
            *rng.choice(PHRASES),
            *((word, "O") for word in rng.choices(["saw", "the", "goats"], k=rng.randint(1, 2))),
        ]

    return [[pair for _ in range(rng.randint(1, longest)) for pair in phrase()] for _ in range(count)]


def write(path, tagged):
    blocks = ("-DOCSTART- O\n\n" * (n % 4 == 0) + "".join(f"{w} {t}\n" for w, t in s) for n, s in enumerate(tagged))
    path.write_text("\n".join(blocks), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("ner") / "people.conll", sentences(200, 14))


@pytest.fixture(scope="module", params=[{}, {"crf": True, "scheme": "bioes", "context": True}], ids=["softmax", "crf"])
def tagger(request, train, data):
    return train("ner", data, request.param)


def test_a_tagger_learns_and_scores_each_type(tagger):
    assert tagger["f1"] == 100
    assert_has_pinned_keys("finetune ner", tagger)
    assert_has_pinned_keys("finetune ner class", tagger["classes"]["LOC"])
    assert {name: scores["f1"] for name, scores in tagger["classes"].items()} == {"LOC": 100, "PER": 100}


def test_a_sentence_longer_than_the_model_has_every_word_tagged_and_every_entity_counted(tagger, tmp_path):
    phrases = [pair for sentence in sentences(40, 5, seed=1) for pair in sentence]
    scores = evaluate(tagger["model"], write(tmp_path / "long.conll", [phrases]))
    starts = sum(word in ("Ann", "Bobs", "New", "Rome") for word, _ in phrases)
    assert (scores["examples"], sum(kind["support"] for kind in scores["classes"].values())) == (1, starts)
    assert scores["f1"] == 100


def test_scores_are_seqevals_on_the_written_predictions(tagger, tmp_path):
    rng = random.Random(0)
    noisy = [[(w, rng.choice([t, t, t, "O", "B-LOC"])) for w, t in sentence] for sentence in sentences(30, 6, seed=2)]
    data = write(tmp_path / "noisy.conll", noisy)
    scores = evaluate(tagger["model"], data, report=str(tmp_path / "report"))
    written = tmp_path / "report" / "predictions.conll"
    rows = [[line.split("\t") for line in block.splitlines()] for block in written.read_text().strip().split("\n\n")]
    gold, predicted = ([[row[column] for row in block] for block in rows] for column in (1, 2))
    assert gold == [[tag for _, tag in sentence] for sentence in noisy]
    assert 20 < scores["f1"] == pytest.approx(100 * seqeval.f1_score(gold, predicted)) and scores["f1"] < 90
    assert (scores["examples"], rescore("ner", data, written)["f1"]) == (30, scores["f1"])


def test_offsets_slice_the_users_own_string(tagger, tmp_path):
    texts = [unicodedata.normalize(form, "café 한국 🙂 \u200b saw  New\u00a0York the Ánn") for form in ("NFC", "NFD")]
    (tmp_path / "raw.txt").write_text("\n".join([*texts, "", "Rome"]), encoding="utf-8")
    answers = predict(tagger["model"], tmp_path / "raw.txt")
    assert_has_pinned_keys("predict ner entity", answers[0]["entities"][0])
    assert answers[:2] == lmjax.load(tagger["model"]).predict(texts) and answers[2] == {"entities": []}
    for text, answer in zip(texts, answers, strict=False):
        found = [(text[entity["start"] : entity["end"]], entity["label"]) for entity in answer["entities"]]
        assert found[-2:] == [("New\u00a0York", "LOC"), (text.split()[-1], "PER")]
        assert [entity["text"] for entity in answer["entities"]] == [words for words, _ in found]


def test_a_word_without_tokens_keeps_the_tags_in_step(tagger, tmp_path):
    sentence = [("\u200b", "O"), ("saw", "O"), ("Ann", "I-PER"), ("the", "O"), ("Rome", "I-LOC")]
    assert evaluate(tagger["model"], write(tmp_path / "a.conll", [sentence]))["recall"] == 100


def test_only_legal_tag_sequences_are_decoded(train, data):
    model = lmjax.load(train("ner", data, {"scheme": "bioes"}, steps=1)["model"])
    model.weights["head"]["token"]["bias"] += 50.0 * (np.array(model.description.head.task.labels) == "I-LOC")
    assert [x["text"] for x in model.predict(["saw the goat saw"])[0]["entities"]] == ["saw the goat saw"]
    assert {x["label"] for x in model.predict(["saw the goat saw"])[0]["entities"]} == {"LOC"}


def test_parts_of_speech_are_scored_by_accuracy(train, tmp_path):
    kinds = {"saw": "VERB", "the": "DET", "goats": "NOUN"}
    lines = (
        "".join(f"{n}\t{w}\t_\t{kinds.get(w, 'PROPN')}\t_\t_\t0\t_\t_\t_\n" for n, (w, _) in enumerate(sentence, 1))
        for sentence in sentences(60, 4)
    )
    (tmp_path / "a.conllu").write_text("\n".join(lines))
    result = train("tag", tmp_path / "a.conllu", steps=60)
    assert (result["accuracy"], result["examples"]) == (100, 6)
    found = lmjax.load(result["model"]).predict(["Ann the goats"])[0]["entities"]
    assert [(x["text"], x["label"]) for x in found] == [("Ann", "PROPN"), ("the", "DET"), ("goats", "NOUN")]
    assert (report_of(result) / "confusion.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(UserError, match=r"spell no entities\. Use `task=tag`"):
        train("ner", tmp_path / "a.conllu")


def test_a_type_that_training_lacks_is_refused_with_its_line(train, data, tmp_path):
    dev = write(tmp_path / "dev.conll", [[("Ann", "I-PER")], [("Rome", "I-CITY")]])
    with pytest.raises(UserError, match=r"dev\.conll, line 5: the label 'B-CITY'"):
        train("ner", data, {"eval_data": str(dev)})


@pytest.mark.parametrize(
    "content",
    [
        'word,tag\nAnn,B-PER\n",",O\n\nRome,B-LOC\n',
        'Sentence #,Word,Tag\nSentence: 1,Ann,B-PER\n,",",O\nSentence: 2,Rome,B-LOC\n',
        'text,labels\n"Ann ,",B-PER O\nRome,B-LOC\n',
    ],
)
def test_a_spreadsheet_holds_a_word_or_a_sentence_on_each_row(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    passages = TASKS["tag"].read(tmp_path / "a.csv", ReadOptions(), ReadingContext())
    assert [(x.words.text, x.tags) for x in passages] == [("Ann ,", ("B-PER", "O")), ("Rome", ("B-LOC",))]


@pytest.mark.parametrize(
    "content", ["Ann saw Rome.\nBob met Sue.\n\nTom met Ann.\nSue left York.", "Ann\nBob\n\nSue\nTom"]
)
def test_short_raw_lines_are_not_taken_for_columns(tmp_path, content):
    (tmp_path / "a.txt").write_text(content)
    inputs = TASKS["ner"].read(tmp_path / "a.txt", ReadOptions(), ReadingContext(), False)
    assert ["" if isinstance(x, EmptyInput) else x.words.text for x in inputs] == content.split("\n")


@pytest.mark.slow
def test_a_tagger_learns_spans_that_cut_words_and_scores_them_as_it_predicts_them(train, tmp_path):
    rng = random.Random(0)
    phrases = [("Anns ", 3, "PER"), ("Rome-", 4, "LOC"), ("New York ", 8, "LOC"), ("saw ", 0, ""), ("goats ", 0, "")]
    rows = []
    for _ in range(120):
        text, spans = "", []
        for phrase, length, kind in rng.choices(phrases, k=rng.randint(1, 20)):
            spans += [[len(text), len(text) + length, kind]] if kind else []
            text += phrase
        rows.append({"text": text, "label": spans})
    data = tmp_path / "doccano.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))

    result = train("ner", data, steps=80)
    assert result["f1"] == 100
    assert evaluate(result["model"], data, report=str(tmp_path / "report"))["f1"] == 100
    written = tmp_path / "report" / "predictions.jsonl"
    scored = [json.loads(line)["entities"] for line in written.read_text().splitlines()]
    assert scored == [answer["entities"] for answer in predict(result["model"], data)]
    assert [[[x["start"], x["end"], x["label"]] for x in row] for row in scored] == [row["label"] for row in rows]
    assert rescore("ner", data, written)["f1"] == 100
