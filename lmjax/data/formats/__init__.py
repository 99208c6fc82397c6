"""Reads and writes the files in which tasks' data sets are published, with a sub-package for each kind of task."""

Span = tuple[int, int]
"""A half-open range `(start, end)` of characters, words or tokens."""
