"""Whole runs on tiny models. Each has a budget in steps, and few rounds."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score

import lmjax
from lmjax.finetuning.distillation import rounds, run, speed
from lmjax.finetuning.distillation.student import student_of, with_case_embedding
from lmjax.finetuning.duplicates import hash_texts, unpack_hashes
from lmjax.inference.make_predictor import make_predictor
from lmjax.models.embedder_config import EmbedderConfig, Prompt
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.regress import Regress
from lmjax.tasks.tagging.tag import Tag
from tests.promises.interface import assert_has_pinned_keys
from tests.search.tiny_models import random_texts
from tests.support import TOPICS, numbered_tokenizer, read_rows, sentence, write_records, write_rows, write_table

TAGGER = Tag("tag", labels=("O", "B-PER", "I-PER"))


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Times each model briefly, and lets the teacher count as slow, as a real one is."""
    measure = run.texts_per_second
    monkeypatch.setattr(run, "texts_per_second", lambda *arguments: measure(*arguments) / 100)
    monkeypatch.setattr(speed, "_MIN_SECONDS", 0)
    monkeypatch.setattr(speed, "_MAX_RUNS", 1)
    monkeypatch.setattr(rounds, "_ROUNDS", 1)


def distill(model, data, workdir, train=None, **settings):
    train = train or lmjax.TrainConfig(steps=30, batch_size=16)
    config = lmjax.DistillConfig(model=model, data=data, workdir=workdir, train=train, dtype="float32", **settings)
    return lmjax.run(config)


def topic_texts(count):
    rng = random.Random(7)
    return [sentence(rng, rng.choice(list(TOPICS))) for _ in range(count)]


def random_model(folder, task=None, embedding=None, vocabulary=45, layers=3):
    """Saves a random transformer over the words w5, w6 and so on."""
    folder.mkdir()
    config = lmjax.TransformerConfig(layers=layers, width=16, heads=2, feed_forward=32, max_length=32)
    model = lmjax.new_model(config, numbered_tokenizer(folder, vocabulary))
    description = replace(model.description, embedding=embedding)
    weights = model.weights
    if task:
        description = replace(description, head=HeadConfig(task, None if task.is_tagger else "mean", 32))
        weights = make_predictor(description.head, model.module, model.tokenizer).parameter_spec.initialize(0, {})
    lmjax.Model(description, model.tokenizer, weights, "float32").save(folder / "model")
    return str(folder / "model")


def test_a_classifier_gets_a_calibrated_student_that_saw_no_held_out_text(finetuned, tmp_path, monkeypatch):
    dev = write_table(tmp_path / "dev.csv", rows=240, seed=1)
    dev_rows = read_rows(dev)[1:]
    texts = [*topic_texts(300), *(row[0].upper() for row in dev_rows)]
    taught = []
    compute_targets = run.compute_targets

    def spy(*arguments):
        targets = compute_targets(*arguments)
        taught.extend(hash_texts(example.texts) for example in targets.examples)
        return targets

    monkeypatch.setattr(run, "compute_targets", spy)
    result = distill(finetuned, texts, tmp_path / "run", eval_data=dev, max_loss=5)
    assert_has_pinned_keys("distill", result)

    assert result["student"] == "static table" and result["good_enough"] and result["variants"] > 0
    assert result["student_score"] >= result["teacher_score"] - 5 > 85
    assert result["left_out"]["known_to_teacher"] > 0
    assert taught and not {hash_texts(row[:1]) for row in dev_rows} & set(taught)
    student = lmjax.load(tmp_path / "run")
    assert set(taught[: result["train_examples"]]) <= unpack_hashes(student.description.trained_texts)
    answers = student.predict([row[0] for row in dev_rows], precision=80)
    assert accuracy_score([row[2] for row in dev_rows], [str(answer["label"]) for answer in answers]) > 0.9
    # The half that chose the student has calibrated it, and the other half is reported.
    calibrated_on = student.description.head.task.held_out_curve[-1][1]
    assert calibrated_on + result["examples"] + result["left_out"]["known_to_teacher"] == len(dev_rows)
    assert (tmp_path / "run/report/score_and_speed.png").read_bytes().startswith(b"\x89PNG")
    assert not list((tmp_path / "run").rglob("*.npz"))

    assert distill(finetuned, texts, tmp_path / "run", eval_data=dev, max_loss=5) == result
    with pytest.raises(lmjax.UserError, match="`max_loss` was 5"):
        distill(finetuned, texts, tmp_path / "run", eval_data=dev, max_loss=4)


def test_a_stopped_tagger_carries_on_and_the_nearest_student_is_offered(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(rounds, "_ROUNDS", 2)
    teacher = random_model(tmp_path / "teacher", TAGGER)
    small = random_model(tmp_path / "small", vocabulary=25, layers=1)  # It does not know half of the words.
    texts = random_texts(200)
    train_student = rounds.train_student
    trainings = []

    def stop_once(*arguments):
        trainings.append(arguments)
        if len(trainings) == 2:
            raise lmjax.Stopped("", 2)
        return train_student(*arguments)

    monkeypatch.setattr(rounds, "train_student", stop_once)
    monkeypatch.setattr(rounds, "next_shape", lambda attempts, *_: attempts[-1].shape_index)
    with pytest.raises(lmjax.Stopped, match="round 2"):
        distill(teacher, texts, tmp_path / "run", student=small)
    monkeypatch.setattr(run, "compute_targets", None)  # The teacher's vectors were kept.
    result = distill(teacher, texts, tmp_path / "run", student=small)

    assert len(trainings) == 3
    assert result["score_name"] == "agreement" and result["teacher_score"] == 100
    assert 30 < result["student_score"] < 99 and not result["good_enough"]
    assert "nearest is saved" in caplog.text
    (candidate,) = result["candidates"]
    student = lmjax.load(candidate["model"])
    # With 16 neurons, the student has a quarter of the teacher's multiplications.
    assert (student.config.layers, student.config.feed_forward, student.tokenizer.vocab_size) == (1, 16, 25)
    assert any(answer["entities"] for answer in student.predict(texts[:20]))


def test_a_lower_casing_student_learns_the_capitals_that_its_tagger_sees(tmp_path):
    plain = lmjax.load(random_model(tmp_path / "plain", TAGGER, layers=2))
    cased = with_case_embedding(student_of(plain))
    cased.encoder["embeddings"]["cases"][:] = np.random.default_rng(0).normal(size=(3, 16))
    weights = plain.weights | {"encoder": cased.encoder}
    teacher = lmjax.Model(replace(plain.description, config=cased.config), cased.tokenizer, weights, "float32")
    teacher.save(tmp_path / "teacher")
    small = lmjax.new_model(replace(plain.config, layers=1, family="bert"), plain.tokenizer)
    small.save(tmp_path / "small")
    rng = random.Random(0)
    texts = [" ".join(rng.choice([word, word.upper()]) for word in text.split()) for text in random_texts(200)]

    result = distill(str(tmp_path / "teacher"), texts, tmp_path / "run", student=str(tmp_path / "small"))

    lower_case, capitals = lmjax.load(result["model"]).embed(["w7 w8", "W7 W8"], pooling="mean")
    assert np.array_equal(*small.embed(["w7 w8", "W7 W8"], pooling="mean"))
    assert not np.allclose(lower_case, capitals, atol=0.01)
    with pytest.raises(lmjax.UserError, match="case_feature"):
        lmjax.run(lmjax.ExportConfig(model=result["model"], output=str(tmp_path / "hf")))


def test_an_embedders_student_keeps_its_vector_space_and_its_prompts(tmp_path, cli):
    embedding = EmbedderConfig(normalize=True, prompts=(Prompt("query", "w44 w44 "),))
    teacher = random_model(tmp_path / "teacher", embedding=embedding)
    Path("texts.txt").write_text("\n".join(random_texts(400)))
    new_texts = random_texts(80, seed=1)
    vectors = lmjax.load(teacher).embed(new_texts)
    pairs = zip(new_texts[:40], new_texts[40:], (vectors[:40] * vectors[40:]).sum(axis=1), strict=True)
    write_rows(Path("pairs.csv"), [["a", "b", "score"], *pairs])

    status, (result,), _ = cli(
        f"distill --model={teacher} --data=texts.txt --eval_data=pairs.csv --text=a --text_pair=b --label=score"
        " --student=static --max_loss=10 --train.minutes=1"
    )

    assert status == 0 and result["minutes"] < 1
    assert result["score_name"] == "spearman" and result["teacher_score"] == pytest.approx(100)
    assert result["student_score"] > 90 and result["examples"] == 20
    student = lmjax.load("runs/distill")
    assert list(student.weights) == ["encoder"]
    for prompt_name in (None, "query"):
        expected = lmjax.load(teacher).embed(new_texts, prompt_name=prompt_name)
        assert (student.embed(new_texts, prompt_name=prompt_name) * expected).sum(axis=1).min() > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [MultiLabel("classify", labels=("a", "b", "c")), Regress("regress", text_pair="other"), None],
    ids=["multi-label", "regressor of pairs", "embedder"],
)
def test_without_labels_the_students_agree_with_other_teachers(tmp_path, task):
    teacher = random_model(tmp_path / "teacher", task, None if task else EmbedderConfig())
    data = {"text": random_texts(400), "other": random_texts(400, seed=1)}
    result = distill(teacher, data, tmp_path / "run", max_loss=0)

    assert result["score_name"] == "agreement"
    assert result["teacher_score"] == pytest.approx(100) and result["student_score"] > 70
    assert json.loads((tmp_path / "run/result.json").read_text()) == result


def test_mistakes_are_refused_before_any_work(pretrained, finetuned, table, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_distill", None)
    texts = topic_texts(400)
    rows = [["body", "topic"], *([text, "moon"] for text in random_texts(30))]
    for message, model, data, settings in [
        ("no classifier, tagger or embedder", pretrained, texts, {}),
        ("`data` is missing", finetuned, "", {}),
        ("too few to hold some out", finetuned, texts[:40], {}),
        ("that the teacher was not trained on", finetuned, texts, {"eval_data": table}),
        ("'moon'", finetuned, texts, {"eval_data": write_rows(tmp_path / "dev.csv", rows)}),
        ("not on pairs", finetuned, texts, {"text_pair": "other"}),
        ("must be 0 or more", finetuned, texts, {"max_loss": -1}),
        ("cannot tag words", random_model(tmp_path / "tagger", TAGGER), texts, {"student": "static"}),
    ]:
        with pytest.raises(lmjax.UserError, match=message):
            distill(model, data, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_an_embedder_is_scored_on_a_beir_folder_whose_judged_documents_are_not_trained_on(tmp_path):
    teacher = random_model(tmp_path / "teacher", embedding=EmbedderConfig(normalize=True))
    documents = random_texts(200)
    folder = tmp_path / "beir"
    (folder / "qrels").mkdir(parents=True)
    write_records(folder / "corpus.jsonl", [{"_id": f"d{n}", "text": text} for n, text in enumerate(documents)])
    write_records(folder / "queries.jsonl", [{"_id": f"q{n}", "text": f"{documents[n]} w5"} for n in range(40)])
    judgements = "".join(f"q{n}\td{n}\t1\n" for n in range(40))
    (folder / "qrels/dev.tsv").write_text(f"query-id\tcorpus-id\tscore\n{judgements}")
    result = distill(teacher, folder, tmp_path / "run", eval_data=folder, student="static", max_loss=20)

    assert result["score_name"] == "ndcg_at_10" and result["examples"] == 20 and result["student_score"] > 70
    assert result["train_examples"] == 160 and result["left_out"]["also_held_out"] == 40


@pytest.mark.slow
def test_without_labels_a_classifier_is_calibrated_on_the_teachers_probabilities(finetuned, tmp_path):
    result = distill(finetuned, topic_texts(600), tmp_path / "run", student="static")

    assert result["score_name"] == "agreement" and result["student_score"] > 95
    task = lmjax.load(tmp_path / "run").description.head.task
    assert task.held_out_curve[-1][1] == pytest.approx(result["examples"], abs=1)
    assert task.top_k is None
