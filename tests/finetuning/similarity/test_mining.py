import pytest

import lmjax
from lmjax.finetuning.similarity.data import Pair, SimilarityData
from lmjax.finetuning.similarity.mining import mine_negatives

# Each document has four words, so BM25 ranks them by how many of the query's they have.
QUERY = "goat barn tractor"
POSITIVE = "goat barn comet comet"
DOCUMENTS = [
    "goat barn tractor comet",
    POSITIVE,
    "goat barn orbit orbit",
    "GOAT pilot pilot pilot",
    "goat pilot pilot pilot",
    "barn cloud cloud cloud",
    *(f"whale{number} storm storm storm" for number in range(20)),
]


@pytest.mark.parametrize(("margin", "hardest"), [(0.05, "barn cloud cloud cloud"), (0.0, "goat barn orbit orbit")])
def test_the_hardest_negative_is_neither_a_known_positive_nor_within_the_margin(margin, hardest):
    data = SimilarityData("judgements", [Pair(QUERY, POSITIVE), Pair(QUERY, "goat pilot pilot pilot")], DOCUMENTS)
    config = lmjax.FinetuneConfig(hard_negatives=1, margin=margin, max_documents=100)
    negatives = mine_negatives(data, None, config)[QUERY]
    assert negatives[0] == hardest
    assert len(negatives) == 4
    assert set(negatives).isdisjoint([DOCUMENTS[0], POSITIVE, *DOCUMENTS[3:5]])
