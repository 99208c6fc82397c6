"""Static word vectors: counting, CPU kernels and search. NumPy and numba only."""
