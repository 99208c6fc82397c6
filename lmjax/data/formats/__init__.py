"""Reads and writes the files in which tasks' data sets are published, with a sub-package for each kind of task."""

Span = tuple[int, int]
"""A start, and the position after the end."""
