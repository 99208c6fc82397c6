"""Reads tagged text: words with their tags, or raw texts with entity spans.

To add a format, write its reader in a new file, and add a line to `registry.SENTENCE_FORMATS`.
"""
