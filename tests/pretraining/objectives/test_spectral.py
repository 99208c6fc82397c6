import jax
import numpy as np
import pytest

from lmjax.common.errors import UserError
from lmjax.pretraining.objectives.spectral import Spectral, SpectralConfig
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from tests.word_vectors.counting import counted_by_hand, random_documents, word_corpus

SIZE = FIRST_WORD_ID + 120
DOCUMENTS = random_documents(SIZE, 120, topics=6) + random_documents(SIZE, 20) + random_documents(20, 10)


def spectral_vectors(*arguments, **options):
    return Spectral(*arguments, **options).solve()


def cosines(rows):
    """Unlike the rows themselves, these do not depend on the signs that an SVD chooses."""
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return rows @ rows.T


def dense_vectors(documents, size, config, width):
    """Figure 2 of Stratos et al. (2015), with the square root and CCA scaling."""
    counts = counted_by_hand(documents, size, config.window, False)[FIRST_WORD_ID:, FIRST_WORD_ID:]
    pair, word, context = np.sqrt(counts), np.sqrt(counts.sum(1)), np.sqrt(counts.sum(0))
    smoothed = context**config.context_smoothing
    left, values, right = np.linalg.svd(pair / np.sqrt(np.outer(word, smoothed) * context.sum() / smoothed.sum()))
    return [side[:, :width] * values[:width] ** config.singular_power for side in (left, right.T)]


@pytest.mark.parametrize(
    "config, width",
    [
        (SpectralConfig(), 6),
        (SpectralConfig(window=2, context_smoothing=0.3, singular_power=0.5), 6),
        (SpectralConfig(singular_power=1.0), 120),
    ],
)
def test_vectors_are_those_of_a_dense_svd_of_the_papers_matrix(tmp_path, config, width):
    params = spectral_vectors(config, word_corpus(DOCUMENTS, SIZE, tmp_path), width, seed=0)
    for name, expected in zip(("encoder", "contexts"), dense_vectors(DOCUMENTS, SIZE, config, width), strict=True):
        table = params[name]["tokens"]
        assert table.shape == (SIZE, width) and table.dtype == np.float32 and not table[:FIRST_WORD_ID].any()
        np.testing.assert_allclose(table[FIRST_WORD_ID:] @ table[FIRST_WORD_ID:].T, cosines(expected), atol=1e-3)


def test_a_seed_gives_the_same_vectors_on_any_number_of_threads(tmp_path):
    corpus = word_corpus(DOCUMENTS, SIZE, tmp_path)
    first, again, other = (spectral_vectors(SpectralConfig(), corpus, 20, *rest) for rest in [(1, 1), (1, 3), (2, 1)])
    jax.tree.map(np.testing.assert_array_equal, first, again)
    assert (first["encoder"]["tokens"] != other["encoder"]["tokens"]).any()


def test_words_with_the_same_neighbours_get_one_vector_and_a_word_with_none_gets_zeros(tmp_path):
    hub, a, b, c, alone = range(FIRST_WORD_ID, FIRST_WORD_ID + 5)
    corpus = word_corpus([[hub, a], [hub, b], [c, hub], [alone]], alone + 1, tmp_path)
    table = spectral_vectors(SpectralConfig(), corpus, 4, 0)["encoder"]["tokens"]
    np.testing.assert_allclose(table[[hub, a, b, c]] @ table[a], [0, 1, 1, 1], atol=1e-5)
    assert not table[alone].any()


@pytest.mark.parametrize("documents, width", [([[5, 6, 7], [8]], 4), ([[5], [6, 1], [7]], 1)])
def test_a_width_that_the_text_cannot_fill_is_refused(tmp_path, documents, width):
    with pytest.raises(UserError, match=f"`model.width={width}`"):
        spectral_vectors(SpectralConfig(), word_corpus(documents, 9, tmp_path), width, 0)


@pytest.mark.parametrize(
    "name, value", [("window", 0), ("window", 501), ("context_smoothing", 2), ("singular_power", -1), ("iterations", 0)]
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(UserError, match=f"`objective.{name}`"):
        SpectralConfig(**{name: value})
