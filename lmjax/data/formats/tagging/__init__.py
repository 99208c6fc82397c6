"""Readers of tagged text: words with their tags, or raw texts with entity spans."""
