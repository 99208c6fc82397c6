import random

import numpy as np
import pytest
from scipy import stats

import lmjax
from tests.support import TOPICS, evaluate, read_rows, rescore, sentence, write_rows

_RNG = random.Random(0)
ROWS = [(sentence(_RNG, "farm"), sentence(_RNG, topic), _RNG.randint(0, 25) / 5) for topic in [*TOPICS] * 4]
FIRSTS, SECONDS, TARGETS = zip(*ROWS, strict=True)


def correlations(similarities):
    scores = {
        "spearman": stats.spearmanr(TARGETS, similarities)[0],
        "pearson": stats.pearsonr(TARGETS, similarities)[0],
    }
    return pytest.approx({name: 100 * score for name, score in scores.items()}, abs=1e-2)


def scores_of(result):
    return {name: result[name] for name in ("spearman", "pearson")}


@pytest.fixture(scope="module")
def cosines(saved_embedder):
    vectors = lmjax.load(saved_embedder).embed([*FIRSTS, *SECONDS]).astype(np.float64)
    return (vectors[: len(ROWS)] * vectors[len(ROWS) :]).sum(axis=1)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ([["a", "b", "gold"]], {"text": "a", "text_pair": "b", "label": "gold"}),
        ([["text", "text_pair", "label"]], {}),
        ([], {}),
    ],
)
def test_a_table_is_read_by_its_columns_or_without_a_header(saved_embedder, cosines, tmp_path, header, columns):
    write_rows(tmp_path / "pairs-test.csv", [*header, *ROWS, ["", "The goat.", 5]])
    result = evaluate(saved_embedder, tmp_path, task="sts", **columns)
    assert scores_of(result) == correlations(cosines)
    assert result["examples"] == len(ROWS)
    assert result["left_out"] == {"empty_text": 1}


def test_glues_folder_is_scored_on_dev_and_the_report_lists_the_worst_pairs(saved_embedder, cosines, tmp_path):
    glue = tmp_path / "glue"
    (glue / "STS-B").mkdir(parents=True)
    lines = ["index\tsentence1\tsentence2\tscore\n", *(f"0\t{a}\t{b}\t{score:.3f}\n" for a, b, score in ROWS)]
    (glue / "STS-B/dev.tsv").write_text("".join(lines))
    (glue / "STS-B/train.tsv").write_text("".join(lines[:3]))
    result = evaluate(saved_embedder, glue, task="sts", report=str(tmp_path / "report"))
    assert scores_of(result) == correlations(cosines)

    rank_errors = abs(stats.rankdata(TARGETS) - stats.rankdata(cosines))
    _, worst, *_ = read_rows(tmp_path / "report/errors.csv")
    assert rank_errors[ROWS.index((worst[0], worst[1], float(worst[2])))] == rank_errors.max()
    assert rescore("sts", glue / "STS-B", tmp_path / "report/predictions.csv") == result


def test_a_cross_encoder_is_scored_by_its_own_outputs(saved_cross_encoder, tmp_path):
    path = write_rows(tmp_path / "pairs.csv", ROWS)
    answers = lmjax.load(saved_cross_encoder).predict(zip(FIRSTS, SECONDS, strict=True))
    expected = correlations(np.float32([answer["value"] for answer in answers]).astype(float))
    assert scores_of(evaluate(saved_cross_encoder, path, task="sts")) == expected
    with pytest.raises(lmjax.UserError, match="`dimensions` is for an embedder"):
        evaluate(saved_cross_encoder, path, task="sts", dimensions=4)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([["a", "b", "gold"], *ROWS], {}, "Name their columns with `text`, `text_pair` and `label`"),
        ([["Hay.", "Grass.", 1]] * 2, {}, "has the score 1, so there is no correlation"),
        ([*ROWS, ["Hay.", "Grass.", "high"]], {}, "line 13: 'high' is not a finite number"),
        (ROWS, {"text": "2"}, "three different columns"),
        (ROWS, {"windows": True}, "`windows` is not for `task=sts`"),
    ],
)
def test_bad_pairs_are_refused_before_the_model_is_loaded(tmp_path, rows, settings, message):
    with pytest.raises(lmjax.UserError, match=message):
        evaluate(tmp_path / "no_model", write_rows(tmp_path / "pairs.csv", rows), task="sts", **settings)
