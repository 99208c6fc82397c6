"""The CoNLL-2012 coreference scores (Pradhan et al., 2014) and those of GAP (Webster et al., 2018)."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

import numpy as np
import scipy
from jaxtyping import Float

from lmjax.metrics.classification import percent, precision_recall_f1

Clusters = Sequence[Collection[Hashable]]
"""The mentions of each entity in one document."""
GapPrediction = tuple[bool | None, bool | None]
"""Whether a pronoun refers to the first name, and to the second. None stands where a system gave no answer."""

_METRICS = ("muc", "b_cubed", "ceaf_e", "mentions")
_GENDERS = dict.fromkeys(["he", "him", "his"], "masculine") | dict.fromkeys(["she", "her", "hers"], "feminine")


def coreference_scores(gold: Sequence[Clusters], predicted: Sequence[Clusters]) -> dict[str, float]:
    """Returns the F1s of MUC, B³ and CEAF-e, their mean, and the F1 of mentions, from counts summed over documents.

    Clusters of one mention are scored like any other. A mention listed twice belongs to the first cluster that has it.
    """
    recall_fractions = np.zeros((len(_METRICS), 2))
    precision_fractions = np.zeros((len(_METRICS), 2))
    for gold_clusters, predicted_clusters in zip(gold, predicted, strict=True):
        cluster_of_gold, gold_sizes = _index_clusters(gold_clusters)
        cluster_of_predicted, predicted_sizes = _index_clusters(predicted_clusters)
        overlaps = np.zeros((len(gold_sizes), len(predicted_sizes)))
        for mention in cluster_of_gold.keys() & cluster_of_predicted.keys():
            overlaps[cluster_of_gold[mention], cluster_of_predicted[mention]] += 1
        similarities = 2 * overlaps / np.add.outer(gold_sizes, predicted_sizes)
        best_alignment = scipy.optimize.linear_sum_assignment(similarities, maximize=True)
        aligned_similarity = similarities[best_alignment].sum()
        # Each metric's precision is its recall with the two sides swapped.
        recall_fractions += _recall_fractions(overlaps, gold_sizes, aligned_similarity)
        precision_fractions += _recall_fractions(overlaps.T, predicted_sizes, aligned_similarity)

    muc, b_cubed, ceaf_e, mentions = map(_f1, recall_fractions, precision_fractions)
    mean = (muc + b_cubed + ceaf_e) / 3
    return {"muc": muc, "b_cubed": b_cubed, "ceaf_e": ceaf_e, "f1": mean, "mention_f1": mentions}


def gap_scores(
    golds: Sequence[tuple[bool, bool]], predicted: Sequence[GapPrediction], pronouns: Sequence[str]
) -> dict[str, float]:
    """Scores each of an example's two names as a decision. "bias" is the feminine F1 divided by the masculine F1.

    As in the official scorer, a decision that is None is a false negative, whatever the truth. A pronoun of neither
    gender counts in the overall scores only.
    """
    if not len(golds) == len(predicted) == len(pronouns):
        raise ValueError(f"got {len(golds)} gold pairs, {len(predicted)} predicted pairs and {len(pronouns)} pronouns")
    is_true = np.array(golds, bool).reshape(-1, 2)
    is_chosen = np.array(predicted, bool).reshape(-1, 2)
    is_missing = np.array([(first is None, second is None) for first, second in predicted], bool).reshape(-1, 2)
    genders = np.array([_GENDERS.get(pronoun.lower(), "") for pronoun in pronouns], str)

    def score(examples: np.ndarray | slice) -> dict[str, float]:
        num_correct = (is_true & is_chosen)[examples].sum()
        return precision_recall_f1(num_correct, is_chosen[examples].sum(), (is_true | is_missing)[examples].sum())

    masculine = score(genders == "masculine")["f1"]
    feminine = score(genders == "feminine")["f1"]
    bias = feminine / masculine if masculine else 0.0
    return score(slice(None)) | {"f1_masculine": masculine, "f1_feminine": feminine, "bias": bias}


def _index_clusters(clusters: Clusters) -> tuple[dict[Hashable, int], Float[np.ndarray, " cluster"]]:
    """Returns each mention's cluster index and each cluster's size, without the clusters that are left empty."""
    first_cluster: dict[Hashable, int] = {}
    for number, cluster in enumerate(clusters):
        for mention in cluster:
            first_cluster.setdefault(mention, number)
    sizes = Counter(first_cluster.values())
    index_by_number = {number: index for index, number in enumerate(sizes)}
    index_by_mention = {mention: index_by_number[number] for mention, number in first_cluster.items()}
    return index_by_mention, np.array(list(sizes.values()), np.float64)


def _recall_fractions(
    overlaps: Float[np.ndarray, "gold predicted"], sizes: Float[np.ndarray, " gold"], aligned_similarity: float
) -> Float[np.ndarray, "metric 2"]:
    """Returns the numerator and the denominator of one document's recall, for each of `_METRICS`."""
    # A group of n mentions that a gold and a predicted cluster share keeps n - 1 of the links that either needs.
    muc = (overlaps.sum() - np.count_nonzero(overlaps), (sizes - 1).sum())
    b_cubed = (((overlaps**2).sum(axis=1) / sizes).sum(), sizes.sum())
    ceaf_e = (aligned_similarity, len(sizes))
    mentions = (overlaps.sum(), sizes.sum())
    return np.array([muc, b_cubed, ceaf_e, mentions])


def _f1(recall: Float[np.ndarray, "2"], precision: Float[np.ndarray, "2"]) -> float:
    """Returns the harmonic mean of two fractions, each given as its numerator and its denominator."""
    recall_numerator, recall_denominator = recall
    precision_numerator, precision_denominator = precision
    return percent(
        2 * recall_numerator * precision_numerator,
        recall_numerator * precision_denominator + precision_numerator * recall_denominator,
    )
