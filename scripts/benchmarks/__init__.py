"""The rows of `benchmark.py`, and their peers."""
