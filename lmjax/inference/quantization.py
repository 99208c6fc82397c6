"""Quantising embeddings to a byte or a bit for each element, with the names that sentence-transformers uses.

A vector's code depends on no other vector, so queries and documents that are embedded apart can be compared.
"""

from typing import Literal

import numpy as np
from jaxtyping import Float, Integer

Quantization = Literal["int8", "binary", "ubinary"]

INT8_SCALE = 127
"""What a unit vector is multiplied by. No element can then overflow, and dot products are cosines times its square."""


def quantize(vectors: Float[np.ndarray, "text width"], kind: Quantization) -> Integer[np.ndarray, "text byte"]:
    """Returns the vectors' codes. For "int8", the vectors must have length 1 or less.

    "ubinary" packs the signs of eight elements into an unsigned byte, the first in the highest bit. "binary" is that
    byte minus 128, for a database that has only signed ones.
    """
    if kind == "int8":
        return np.rint(vectors * INT8_SCALE).astype(np.int8)
    packed = np.packbits(vectors > 0, axis=-1)
    if kind == "ubinary":
        return packed
    return (packed.astype(np.int16) - 128).astype(np.int8)
