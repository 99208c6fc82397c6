import math
import random

import pytest
import pytrec_eval

from lmjax.metrics.retrieval import query_scores, ranked_ids, retrieval_scores


def trec_eval_scores(judgements, rankings):
    """pytrec_eval's scores. Its reciprocal rank has no cutoff, so one below 1/10 counts as 0."""
    evaluator = pytrec_eval.RelevanceEvaluator(judgements, {"ndcg_cut.10", "recall.100", "recip_rank"})
    return {
        query: {
            "ndcg_at_10": 100 * scores["ndcg_cut_10"],
            "mrr_at_10": 100 * scores["recip_rank"] * (scores["recip_rank"] > 0.099),
            "recall_at_100": 100 * scores["recall_100"],
        }
        for query, scores in evaluator.evaluate(rankings).items()
    }


@pytest.mark.parametrize("seed", range(10))
def test_the_scores_equal_pytrec_evals_with_grades_ties_and_empty_queries(seed):
    rng = random.Random(seed)
    documents = [f"{rng.choice(['', 'd', 'D', 'é'])}{number}" for number in range(rng.choice([5, 30, 160]))]
    judgements = {}
    rankings = {}
    for query in map(str, range(40)):
        judged = rng.sample(documents, rng.randint(1, min(len(documents), 25)))
        grades = rng.choice([[1], [0], [-2, -1, 0, 1, 2, 3]])
        judgements[query] = {document: rng.choice(grades) for document in judged} | {"never found": rng.choice([0, 1])}
        found = rng.sample(documents, rng.choice([0, 1, len(documents) // 2, len(documents)]))
        spread = rng.choice([0, 1e-10, 1])  # float32 cannot tell the scores apart at 1e-10.
        rankings[query] = {document: rng.randint(-2, 2) + spread * rng.random() for document in found}

    expected = trec_eval_scores(judgements, rankings)
    assert expected.keys() == judgements.keys()
    for query, scores in query_scores(judgements, rankings).items():
        assert scores == pytest.approx(expected[query], abs=1e-9)
    for name, mean in retrieval_scores(judgements, rankings).items():
        assert mean == pytest.approx(sum(scores[name] for scores in expected.values()) / 40)


def test_a_judged_query_that_a_run_lacks_scores_zero_and_an_unjudged_one_does_not_count():
    scores = retrieval_scores({"a": {"x": 1}, "b": {"x": 1}}, {"a": {"y": 2.0, "x": 1.0}, "c": {"x": 1.0}})
    assert scores == pytest.approx({"ndcg_at_10": 50 / math.log2(3), "mrr_at_10": 25, "recall_at_100": 50})


def test_tied_documents_are_ordered_by_their_ids_as_text_from_the_greatest():
    assert ranked_ids({"10": 1.0, "9": 1.0, "best": 2.0, "11": 1.0}) == ["best", "9", "11", "10"]
