"""Tokenizers and offsets."""
