"""Reads and writes the files in which tasks' data sets are published."""

Span = tuple[int, int]
"""A start, and the position after the end."""
