"""Counts, CPU kernels and neighbour search for static word vectors, in NumPy and numba."""
