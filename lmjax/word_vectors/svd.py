"""A truncated SVD of a matrix that is known only by its products, and the products of one kept as pairs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import scipy

Product = Callable[[np.ndarray], np.ndarray]

_FEWEST_SPARE = 32
_PANEL = 32  # columns multiplied at a time: few enough to stay in the processor's cache
_NEGLIGIBLE = 1e-5  # of the largest singular value: float32's rounding


def truncated_svd(
    times: Product, transposed_times: Product, columns: int, rank: int, iterations: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Left vectors, values and right vectors, by subspace iteration from a random start (Halko et al. 2011).

    Past the matrix's own rank all three are zero.
    """
    size = min(rank + max(rank // 2, _FEWEST_SPARE), columns)
    basis = np.random.default_rng(seed).standard_normal((columns, size), np.float32)
    for _ in range(iterations):
        basis = _spread(transposed_times(_spread(times(basis))))
    basis = scipy.linalg.qr(basis, mode="economic", overwrite_a=True)[0]
    image = times(basis)
    _, values, rotation = scipy.linalg.svd(image, full_matrices=False)
    real = values[:rank] > _NEGLIGIBLE * values[0]
    values, rotation = values[:rank] * real, rotation[:rank].T * real
    return image @ rotation / np.where(real, values, 1), values, basis @ rotation


def _spread(vectors: np.ndarray) -> np.ndarray:
    """Columns of the same span that are far from parallel. LU is enough for that, and cheaper than QR."""
    return scipy.linalg.lu(vectors, permute_l=True, overwrite_a=True, check_finite=False)[0]


def sqrt_counts_matmul(pairs: np.ndarray, vectors: np.ndarray, threads: int) -> np.ndarray:
    """The square roots of a symmetric matrix's cells, times `vectors`.

    Each thread streams all the pairs for columns of its own, so the number of threads does not change the result.
    """
    panels = [vectors[:, start : start + _PANEL] for start in range(0, vectors.shape[1], _PANEL)]
    with ThreadPoolExecutor(threads) as pool:
        return np.hstack(list(pool.map(lambda x: _root_product(pairs, np.ascontiguousarray(x, np.float32)), panels)))


@numba.njit(nogil=True, cache=True)
def _root_product(pairs: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    product = np.zeros_like(vectors)
    for pair in pairs:
        i, j, cell = pair["first"], pair["second"], np.sqrt(pair["count"])
        for k in range(vectors.shape[1]):
            product[i, k] += cell * vectors[j, k]
        if i != j:
            for k in range(vectors.shape[1]):
                product[j, k] += cell * vectors[i, k]
    return product
