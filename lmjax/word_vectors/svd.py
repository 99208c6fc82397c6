"""A truncated SVD of a matrix that is known only by its products, and the product of a co-occurrence matrix."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import scipy
from jaxtyping import Float

Matmul = Callable[[np.ndarray], np.ndarray]

_MIN_OVERSAMPLING = 32
_COLUMNS_PER_TASK = 32  # few enough to stay in the processor's cache
_RELATIVE_TOLERANCE = 1e-5  # Singular values below this share of the largest are float32's rounding.


def truncated_svd(
    matmul: Matmul, transposed_matmul: Matmul, columns: int, rank: int, iterations: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the left singular vectors, the values and the right vectors, by subspace iteration (Halko et al. 2011).

    `matmul(x)` is `A @ x`, and `transposed_matmul(x)` is `A.T @ x`. Past the rank of `A`, all three results are zero.
    """
    basis_size = min(rank + max(rank // 2, _MIN_OVERSAMPLING), columns)
    basis = np.random.default_rng(seed).standard_normal((columns, basis_size), np.float32)
    for _ in range(iterations):
        basis = _lu_normalize(transposed_matmul(_lu_normalize(matmul(basis))))
    basis, _ = scipy.linalg.qr(basis, mode="economic", overwrite_a=True)

    projected = matmul(basis)
    _, values, rotation = scipy.linalg.svd(projected, full_matrices=False)
    is_nonzero = values[:rank] > _RELATIVE_TOLERANCE * values[0]
    values = np.where(is_nonzero, values[:rank], 0)
    rotation = np.where(is_nonzero, rotation[:rank].T, 0)
    left = projected @ rotation / np.where(is_nonzero, values, 1)
    right = basis @ rotation
    return left, values, right


def _lu_normalize(vectors: np.ndarray) -> np.ndarray:
    """Returns columns of the same span that are far from parallel. LU is enough for that, and cheaper than QR."""
    return scipy.linalg.lu(vectors, permute_l=True, overwrite_a=True, check_finite=False)[0]


def sqrt_counts_matmul(
    pairs: np.ndarray, vectors: Float[np.ndarray, "vocab column"], threads: int
) -> Float[np.ndarray, "vocab column"]:
    """Returns `sqrt(counts) @ vectors`, where `pairs` holds one half of the symmetric matrix `counts`.

    Each thread reads all the pairs for columns of its own, so the number of threads does not change the result.
    """

    def multiply_columns(start: int) -> np.ndarray:
        columns = np.ascontiguousarray(vectors[:, start : start + _COLUMNS_PER_TASK], np.float32)
        return _sqrt_counts_matmul(pairs, columns)

    with ThreadPoolExecutor(threads) as pool:
        return np.hstack(list(pool.map(multiply_columns, range(0, vectors.shape[1], _COLUMNS_PER_TASK))))


@numba.njit(nogil=True, cache=True)
def _sqrt_counts_matmul(pairs: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    product = np.zeros_like(vectors)
    for pair in pairs:
        i, j = pair["first"], pair["second"]
        cell = np.sqrt(pair["count"])
        for k in range(vectors.shape[1]):
            product[i, k] += cell * vectors[j, k]
        if i != j:
            for k in range(vectors.shape[1]):
                product[j, k] += cell * vectors[i, k]
    return product
