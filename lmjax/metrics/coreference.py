"""The CoNLL-2012 coreference scores (Pradhan et al., 2014) and those of GAP (Webster et al., 2018)."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from lmjax.metrics.classification import percent, precision_recall_f1

Clusters = Sequence[Collection[Hashable]]
"""The mentions of each entity in one document."""
GapPrediction = tuple[bool | None, bool | None]
"""Whether a pronoun refers to the first name, and to the second. None stands where a system gave no answer."""

_GENDERS = dict.fromkeys(["he", "him", "his"], "masculine") | dict.fromkeys(["she", "her", "hers"], "feminine")


def coreference_scores(gold: Sequence[Clusters], predicted: Sequence[Clusters]) -> dict[str, float]:
    """The F1s of MUC, B³ and CEAF-e, their mean, and the F1 of mentions, from counts summed over documents.

    Singletons count as given. A mention listed twice belongs to the first cluster that lists it.
    """
    counts = np.zeros((4, 4))
    for wanted, given in zip(gold, predicted, strict=True):
        counts += _document_counts(wanted, given)
    muc, b_cubed, ceaf_e, mentions = (_f1(*row) for row in counts)
    mean = (muc + b_cubed + ceaf_e) / 3
    return {"muc": muc, "b_cubed": b_cubed, "ceaf_e": ceaf_e, "f1": mean, "mention_f1": mentions}


def gap_scores(
    golds: Sequence[tuple[bool, bool]], predicted: Sequence[GapPrediction], pronouns: Sequence[str]
) -> dict[str, float]:
    """Scores each of an example's two names as a decision. `bias` is the feminine F1 over the masculine; 1 is even.

    As in the official scorer, a decision that is None is a false negative, whatever the truth. A pronoun of neither
    gender counts in the overall scores only.
    """
    if not len(golds) == len(predicted) == len(pronouns):
        raise ValueError(f"got {len(golds)} gold pairs, {len(predicted)} predicted pairs and {len(pronouns)} pronouns")
    wanted = np.array(golds, bool).reshape(-1, 2)
    given = np.array(predicted, bool).reshape(-1, 2)
    missing = np.array([verdict is None for pair in predicted for verdict in pair], bool).reshape(-1, 2)
    counts = np.stack([wanted & given, given, wanted | missing], axis=1).sum(-1)
    genders = np.array([_GENDERS.get(pronoun.lower(), "") for pronoun in pronouns], str)
    masculine = precision_recall_f1(*counts[genders == "masculine"].sum(0))["f1"]
    feminine = precision_recall_f1(*counts[genders == "feminine"].sum(0))["f1"]
    bias = feminine / masculine if masculine else 0.0
    return precision_recall_f1(*counts.sum(0)) | {"f1_masculine": masculine, "f1_feminine": feminine, "bias": bias}


def _document_counts(gold: Clusters, predicted: Clusters) -> NDArray[np.float64]:
    """For MUC, B³, CEAF-e and mentions: the numerator and denominator of recall, then those of precision."""
    (in_gold, gold_sizes), (in_predicted, predicted_sizes) = _partition(gold), _partition(predicted)
    shared = np.zeros((len(gold_sizes), len(predicted_sizes)))
    for mention in in_gold.keys() & in_predicted.keys():
        shared[in_gold[mention], in_predicted[mention]] += 1
    similarity = 2 * shared / np.add.outer(gold_sizes, predicted_sizes)
    aligned = similarity[scipy.optimize.linear_sum_assignment(similarity, maximize=True)].sum()
    # A shared group of n mentions keeps n - 1 of the links that either side needs.
    links = shared.sum() - np.count_nonzero(shared)
    sides = [
        [
            (links, (sizes - 1).sum()),
            (((overlap**2).sum(1) / sizes).sum(), sizes.sum()),
            (aligned, len(sizes)),
            (shared.sum(), sizes.sum()),
        ]
        for overlap, sizes in ((shared, gold_sizes), (shared.T, predicted_sizes))
    ]
    return np.hstack(sides)


def _partition(clusters: Clusters) -> tuple[dict[Hashable, int], NDArray[np.float64]]:
    """Each mention's cluster and each cluster's size, without the clusters that are left empty."""
    owners: dict[Hashable, int] = {}
    for number, cluster in enumerate(clusters):
        for mention in cluster:
            owners.setdefault(mention, number)
    sizes = Counter(owners.values())
    renumbered = {number: place for place, number in enumerate(sizes)}
    return {mention: renumbered[number] for mention, number in owners.items()}, np.array([*sizes.values()], np.float64)


def _f1(recalled: float, gold: float, precise: float, predicted: float) -> float:
    return percent(2 * recalled * precise, recalled * predicted + precise * gold)
