import numpy as np
import pytest
from gensim.models import KeyedVectors

from lmjax.data.formats.probing.word_sets import RatedPair, read_analogies, read_pairs
from lmjax.data.tables.options import TableOptions
from lmjax.word_vectors.scores import score_analogies, score_similarity
from lmjax.word_vectors.search import WordVectors


def both(words, matrix):
    theirs = KeyedVectors(matrix.shape[1])
    theirs.add_vectors(words, matrix)
    return WordVectors(words, matrix.astype(np.float32)), theirs


def cased(words):
    """Each word in three cases, shuffled, with vectors so alike that a word's other cases crowd its answers."""
    rng = np.random.default_rng(0)
    centres = {word: rng.normal(size=3) for word in sorted({word.lower() for word in words})}
    spelled = rng.permutation([case(word) for word in centres for case in (str.lower, str.title, str.upper)]).tolist()
    return both(spelled, np.array([centres[word.lower()] + rng.normal(0, 0.2, 3) for word in spelled]))


@pytest.mark.parametrize(("name", "total"), [("wordsim353*", 353), ("simlex999*", 999)])
def test_similarity_scores_and_coverage_are_gensim_s(shared, name, total):
    (path,) = (shared / "wordvec").glob(name)
    pairs = read_pairs(path, TableOptions())
    ours, theirs = cased(word for pair in pairs for word in pair[:2])
    pearson, spearman, unknown = theirs.evaluate_word_pairs(path, restrict_vocab=700)
    expected = {"spearman": 100 * spearman[0], "pearson": 100 * pearson[0], "coverage": 100 - unknown, "total": total}
    expected["examples"] = total * (1 - unknown / 100)
    assert score_similarity(ours, pairs, 700) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("limit", [14, 100])
def test_each_section_of_analogies_is_scored_as_gensim_does(tmp_path, monkeypatch, limit):
    monkeypatch.setattr("lmjax.word_vectors.scores._MAX_COSINES_PER_BATCH", 1000)
    words, rng, path = [f"word{n}" for n in range(9)], np.random.default_rng(1), tmp_path / "questions.txt"
    questions = [[" ".join(rng.choice([*words, "unknown"], 4)) for _ in range(500)] for _ in range(2)]
    path.write_text("\n".join([": one", *questions[0], ": two", *questions[1], ": none", "a b c d"]))
    ours, theirs = cased(words)
    scores = score_analogies(ours, read_analogies(path), limit)
    accuracy, sections = theirs.evaluate_word_analogies(path, restrict_vocab=limit)
    assert accuracy > 0 and scores["accuracy"] == pytest.approx(100 * accuracy)
    assert list(scores["sections"]) == ["one", "two", "none"]
    for found, section, total in zip(
        [*scores["sections"].values(), scores], sections, [500, 500, 1, 1001], strict=True
    ):
        right, scored = len(section["correct"]), len(section["correct"] + section["incorrect"])
        assert (found["examples"], found["total"]) == (scored, total)
        assert (found["accuracy"] * scored, found["coverage"] * total) == pytest.approx((100 * right, 100 * scored))


def test_an_accent_is_matched_however_it_is_encoded():
    vectors = WordVectors(["café", "tea", "oil"], np.float32([[1, 0], [1, 1], [0, 1]]))
    scores = score_similarity(vectors, [RatedPair("Cafe\u0301", "tea", 8), RatedPair("café", "oil", 1)], 3)
    assert (scores["examples"], scores["spearman"]) == (2, pytest.approx(100))
