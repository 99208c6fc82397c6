import numpy as np
import pytest
from gensim.models import KeyedVectors

from lmjax.common.errors import UserError
from lmjax.word_vectors.search import WordVectors, nearest_words, parse_sum

WORDS = "king man woman queen Seattle e-mail e mail c++ café - Apple apple".split()
VECTORS = WordVectors(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype(np.float32))


def test_neighbors_analogies_and_similarities_are_gensim_s():
    theirs = KeyedVectors(5)
    theirs.add_vectors(WORDS, VECTORS.matrix)
    for found, expected in [
        (VECTORS.neighbors("king"), theirs.most_similar("king", topn=8)),
        (VECTORS.analogy("man", "king", "woman", 50), theirs.most_similar(["king", "woman"], ["man"], topn=50)),
        (nearest_words(VECTORS, [(1, "café")], 3, limit=5), theirs.most_similar("café", topn=3, restrict_vocab=5)),
    ]:
        assert found == [(word, pytest.approx(cosine, abs=1e-6)) for word, cosine in expected]
    assert VECTORS.similarity("king", "queen") == pytest.approx(theirs.similarity("king", "queen"), abs=1e-6)


def test_a_word_is_found_as_written_then_in_lower_case_whatever_its_accents_encoding():
    for word, row in {"Apple": 11, "APPLE": 12, "King": 0, "cafe\u0301": 9}.items():
        assert word in VECTORS and VECTORS[word].tolist() == VECTORS.matrix[row].tolist()
    assert "[PAD]" not in VECTORS and 3 not in VECTORS


@pytest.mark.parametrize(
    ("word", "hint"), [("seatle", "spellings: Seattle"), ("seattle", "spellings: Seattle"), ("zzz", "None is spelled")]
)
def test_an_unknown_word_is_refused_with_near_spellings(word, hint):
    with pytest.raises(UserError, match=f"'{word}' is not among the model's 13 words.*{hint}"):
        VECTORS.neighbors(word)


def test_a_vector_of_zeros_has_a_cosine_of_zero():
    vectors = WordVectors(["a", "zero", "b", "c"], np.float32([[1, 0], [0, 0], [3, 4], [-1, 0]]))
    assert vectors.neighbors("a") == [("b", pytest.approx(0.6)), ("zero", 0), ("c", -1)]
    assert vectors.similarity("zero", "a") == 0


@pytest.mark.parametrize(
    ("query", "terms"),
    [
        ("king-man+woman", [(1, "king"), (-1, "man"), (1, "woman")]),
        ("king - man + woman", [(1, "king"), (-1, "man"), (1, "woman")]),
        ("e-mail-man+c++", [(1, "e-mail"), (-1, "man"), (1, "c++")]),
        ("c++-man+kng", [(1, "c++"), (-1, "man"), (1, "kng")]),
        *((word, [(1, word)]) for word in ("e-mail", "c++", "-", "king-man", "g++")),
    ],
)
def test_a_sum_is_split_into_the_longest_known_words(query, terms):
    assert parse_sum(VECTORS, query) == terms
