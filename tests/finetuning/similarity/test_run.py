import numpy as np
import pytest

import lmjax
from lmjax.common.errors import UserError
from tests.docs.stand_in_models import write_bert
from tests.finetuning.similarity.support import config_for, question_rows, write_beir
from tests.support import assert_same_bits, read_rows, report_of, write_records, write_rows

LEARNS = {"train.steps": 150, "train.batch_size": 32, "train.learning_rate": 1e-2, "dropout": 0.0}
QUESTIONS, ANSWERS = zip(*question_rows(), strict=True)


def test_an_embedder_learns_a_beir_folder_and_exports_with_the_same_vectors(embedder, tmp_path):
    import sentence_transformers

    config = config_for(embedder, write_beir(tmp_path / "beir"), LEARNS | {"workdir": str(tmp_path / "run")})
    result = lmjax.run(config)
    assert result["before"]["ndcg_at_10"] < 30 < 80 < result["ndcg_at_10"]
    assert (result["examples"], result["train_examples"], result["documents"]) == (15, 138, 153)
    assert not result["made_queries"]
    assert len(read_rows(report_of(result) / "scores.csv")) == 1 + 15
    assert lmjax.run(config) == result

    # All queries are scored here, and only the held-out ones are new to the model.
    scored = lmjax.run(lmjax.EvaluateConfig(model=result["model"], task="retrieval", data=config.data, split="train"))
    assert (scored["queries"], scored["duplicates"]) == (153, 138)
    assert scored["without_duplicates"]["ndcg_at_10"] == pytest.approx(result["ndcg_at_10"])

    lmjax.run(lmjax.ExportConfig(model=result["model"], output=str(tmp_path / "exported")))
    reference = sentence_transformers.SentenceTransformer(str(tmp_path / "exported"), device="cpu")
    vectors = lmjax.load(result["model"]).embed(QUESTIONS[:3])
    np.testing.assert_allclose(vectors, reference.encode(list(QUESTIONS[:3])), atol=1e-5)


def test_a_run_that_only_does_harm_saves_the_model_that_it_began_with(embedder, questions, tmp_path):
    good = lmjax.run(config_for(embedder, questions, LEARNS | {"workdir": str(tmp_path / "good")}))
    shifted = [{"question": text, "answer": ANSWERS[number - 40]} for number, text in enumerate(QUESTIONS[20:])]
    right = [{"question": text, "answer": answer} for text, answer in question_rows()[:20]]
    changes = {"eval_data": str(write_records(tmp_path / "right.jsonl", right)), "workdir": str(tmp_path / "bad")}
    bad = lmjax.run(config_for(good["model"], write_records(tmp_path / "wrong.jsonl", shifted), LEARNS | changes))
    assert bad["kept"] == "start"
    assert bad["ndcg_at_10"] == bad["before"]["ndcg_at_10"]
    assert_same_bits(lmjax.load(bad["model"]).weights, lmjax.load(good["model"]).weights)

    reversed_rows = [row | {"label": 0.5} for row in right] + [row | {"label": 5} for row in shifted[:20]]
    changes = {
        "eval_data": str(write_records(tmp_path / "scores.jsonl", reversed_rows)),
        "workdir": str(tmp_path / "x"),
    }
    with pytest.raises(UserError, match="higher labels less alike"):
        lmjax.run(config_for(good["model"], questions, changes))


def test_a_reranker_learns_to_find_shared_words_and_exports_as_a_cross_encoder(tmp_path):
    import sentence_transformers

    write_bert("BertModel", tmp_path / "bert")
    rows = [{"query": text, "positive": f"{answer} met", "negative": answer} for text, answer in question_rows()]
    changes = LEARNS | {"task": "rerank", "hard_negatives": 0, "train.steps": 40, "workdir": str(tmp_path / "run")}
    result = lmjax.run(config_for(tmp_path / "bert", write_records(tmp_path / "triplets.jsonl", rows), changes))
    assert result["train_loss"] < 0.1 and result["ndcg_at_10"] >= result["before"]["ndcg_at_10"]

    lmjax.run(lmjax.ExportConfig(model=result["model"], output=str(tmp_path / "exported")))
    pairs = [(rows[0]["query"], rows[0]["positive"]), (rows[0]["query"], rows[0]["negative"])]
    values = [answer["value"] for answer in lmjax.load(result["model"]).predict(pairs)]
    reference = sentence_transformers.CrossEncoder(str(tmp_path / "exported"), device="cpu")
    np.testing.assert_allclose(values, reference.predict(pairs), atol=1e-4)


def test_scored_pairs_that_were_trained_on_are_counted_in_either_order(pretrained, tmp_path):
    rows = [[first, second, 4 * ("goat" in first) + n / 200] for n, (first, second) in enumerate(question_rows())]
    header = ["sentence1", "sentence2", "score"]
    changes = {"eval_data": str(write_rows(tmp_path / "dev.csv", [header, *rows[::4]]))}
    changes |= LEARNS | {"train.steps": 30, "workdir": str(tmp_path / "run")}
    result = lmjax.run(config_for(pretrained, write_rows(tmp_path / "train.csv", [header, *rows]), changes))
    assert result["spearman"] > result["before"]["spearman"]

    reversed_pairs = write_rows(tmp_path / "all.csv", [header, *([b, a, score] for a, b, score in rows)])
    scored = lmjax.run(lmjax.EvaluateConfig(model=result["model"], task="sts", data=str(reversed_pairs)))
    assert scored["duplicates"] == len(rows) - len(rows[::4])
    assert scored["without_duplicates"]["spearman"] == pytest.approx(result["spearman"], abs=0.1)


def test_the_token_embeddings_move_at_their_own_rate(embedder, questions, tmp_path):
    changes = {"train.steps": 1, "train.warmup": 0.0, "train.weight_decay": 0.0, "hard_negatives": 0}
    changes |= {"train.checkpoint_every": 1}
    changes |= {
        "train.learning_rate": 1e-4,
        "token_learning_rate": 3e-3,
        "train.checkpoint_every": 1,
        "workdir": str(tmp_path / "run"),
    }
    lmjax.run(config_for(embedder, questions, changes))
    before = lmjax.load(embedder).params["embeddings"]
    after = lmjax.load(tmp_path / "run/checkpoints").params["embeddings"]
    # Adam's first step moves each weight that has a gradient by its rate.
    assert np.abs(after["tokens"] - before["tokens"]).max() == pytest.approx(3e-3, rel=0.01)
    assert np.abs(after["positions"] - before["positions"]).max() == pytest.approx(1e-4, rel=0.01)


def test_class_labels_train_an_encoder_that_was_no_embedder(pretrained, table, tmp_path):
    changes = LEARNS | {"text": "body", "label": "topic", "train.steps": 60, "workdir": str(tmp_path / "run")}
    result = lmjax.run(config_for(pretrained, table, changes))
    assert result["data_kind"] == "classes"
    assert result["before"]["ndcg_at_10"] < 95 < result["ndcg_at_10"]


@pytest.mark.parametrize("has_teacher", [False, True])
def test_documents_alone_are_scored_on_made_queries_and_the_result_says_so(embedder, tmp_path, has_teacher):
    records = [{"text": f"{QUESTIONS[n]}. The {QUESTIONS[n + 1][4:]}. The {ANSWERS[n]}."} for n in range(0, 150, 3)]
    changes = {"unpaired": True, "workdir": str(tmp_path / "run")}
    if has_teacher:
        write_bert("BertForSequenceClassification", tmp_path / "teacher", labels=["LABEL_0"])
        changes["teacher"] = str(tmp_path / "teacher")
    result = lmjax.run(config_for(embedder, write_records(tmp_path / "documents.jsonl", records), changes))
    assert result["kept"] != "trained"
    assert result["made_queries"] and (result["examples"], result["train_examples"]) == (5, 45)
    assert result["ndcg_at_10"] >= result["before"]["ndcg_at_10"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"freeze": True}, "`freeze` has no meaning for an embedder"),
        ({"task": "rerank", "dimensions": (8,)}, "`dimensions` has no meaning for a reranker"),
        ({"lora": 2, "token_learning_rate": 0.1}, "keep the token embeddings"),
        ({"teacher": "other"}, "without `unpaired`"),
        ({"dimensions": (32,)}, "from 1 to 16"),
        ({"task": "classify", "unpaired": True}, "`unpaired` has no meaning for the task classify"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(embedder, questions, changes, message):
    with pytest.raises(UserError, match=message):
        lmjax.run(config_for(embedder, questions, changes))


def test_inspect_shows_the_kind_of_data_and_the_plan(cli, embedder, questions):
    status, (result,), _ = cli(f"inspect --task=embedding --data={questions} --model={embedder}")
    assert (status, result["data_kind"], result["train_examples"], result["dev_examples"]) == (0, "pairs", 138, 15)
    assert result["plan"]["hard_negatives"] == 1
