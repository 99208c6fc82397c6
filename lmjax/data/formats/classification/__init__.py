"""Readers of labelled texts that are not tables: class folders and fastText files."""
