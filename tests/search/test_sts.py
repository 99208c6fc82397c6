from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import distance

import lmjax
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.search.sts import pair_similarities, sts_scores

PAIRS = [("The goat.", "The barn."), ("The whale.", "The goat."), ("The comet.", "The sailor and the storm.")]
PAIRS += [("The pilot.", "The rocket and the orbit.")]
TARGETS = [4, 1, 0, 4.5]


def embedder(pretrained, similarity):
    model = lmjax.load(pretrained)
    description = replace(model.description, embedding=EmbedderConfig(similarity=similarity))
    return lmjax.Model(description, model.tokenizer, model.weights, "float32")


@pytest.mark.parametrize(
    ("similarity", "reference"),
    [
        (None, lambda first, second: 1 - distance.cosine(first, second)),
        ("dot", np.dot),
        ("euclidean", lambda first, second: -distance.euclidean(first, second)),
        ("manhattan", lambda first, second: -distance.cityblock(first, second)),
    ],
)
def test_the_scores_are_scipys_correlations_of_the_models_own_similarity(pretrained, similarity, reference):
    model = embedder(pretrained, similarity)
    vectors = model.embed([text for pair in PAIRS for text in pair]).astype(np.float64)[:, :6]
    expected = list(map(reference, vectors[::2], vectors[1::2]))
    assert sts_scores(model, PAIRS, TARGETS, dimensions=6) == pytest.approx(
        {
            "spearman": 100 * stats.spearmanr(TARGETS, expected)[0],
            "pearson": 100 * stats.pearsonr(TARGETS, expected)[0],
        },
        abs=1e-2,
    )


def test_an_empty_text_is_similar_to_nothing(pretrained):
    similarities = pair_similarities(embedder(pretrained, None), [("The goat.", ""), ("The goat.", "The goat.")])
    assert similarities == pytest.approx([0, 1])
