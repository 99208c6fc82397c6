"""Tagging each word of a text: named entities, chunks and parts of speech. The task itself is in `tag.py`."""
