"""Exact nearest neighbours: every query is compared with every vector, a block of vectors at a time."""

from collections.abc import Iterable

import numpy as np
import scipy  # It imports `scipy.spatial`, which is slow, only on first use.
from jaxtyping import Float, Int

from lmjax.models.embedder_config import Similarity

_MAX_SCORES = 1 << 25
"""The most scores to hold at once, which take 128 MB."""


def queries_per_pass(num_vectors: int) -> int:
    """Returns how many queries can be scored against that many vectors at once, in bounded memory."""
    return max(_MAX_SCORES // max(num_vectors, 1), 1)


def similarities(
    queries: Float[np.ndarray, "query width"], vectors: Float[np.ndarray, "vector width"], function: Similarity
) -> Float[np.ndarray, "query vector"]:
    """Returns each query's similarity to each vector. A distance is negated, so that higher is always nearer."""
    match function:
        case "dot":
            return queries @ vectors.T
        case "cosine":
            return normalize(queries) @ vectors.T / _lengths(vectors)
        case "euclidean":
            # The squares nearly cancel for close vectors, which would leave few of float32's digits.
            queries = queries.astype(np.float64)
            vectors = vectors.astype(np.float64)
            squares = _squared_lengths(queries)[:, None] + _squared_lengths(vectors) - 2 * queries @ vectors.T
            return -np.sqrt(np.maximum(squares, 0))
        case "manhattan":
            return -scipy.spatial.distance.cdist(queries, vectors, "cityblock")


def similarities_in_blocks(
    queries: Float[np.ndarray, "query width"], blocks: Iterable[np.ndarray], num_vectors: int, function: Similarity
) -> Float[np.ndarray, "query vector"]:
    """Returns `similarities` to vectors that come in blocks, of which only one is in memory at a time."""
    scores = np.empty((len(queries), num_vectors), np.float32)
    start = 0
    for block in blocks:
        scores[:, start : start + len(block)] = similarities(queries, block, function)
        start += len(block)
    return scores


def top_k_indices(scores: Float[np.ndarray, " candidate"], k: int) -> Int[np.ndarray, " best"]:
    """Returns the indices of the `k` highest scores, best first. Of equal scores, the lower index comes first.

    A score that is minus infinity or NaN is never among them, so there may be fewer than `k`.
    """
    candidates = np.flatnonzero(scores > -np.inf)
    if len(candidates) > k:
        candidate_scores = scores[candidates]
        lowest_kept = np.partition(candidate_scores, -k)[-k]
        candidates = candidates[candidate_scores >= lowest_kept]
    return candidates[np.argsort(-scores[candidates], kind="stable")[:k]]


def normalize(vectors: Float[np.ndarray, "vector width"]) -> Float[np.ndarray, "vector width"]:
    """Scales each vector to length 1. A vector of zeros stays as it is."""
    return vectors / _lengths(vectors)[:, None]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(_squared_lengths(vectors)), 1e-12)


def _squared_lengths(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("vw,vw->v", vectors, vectors)
