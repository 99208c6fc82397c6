"""Reads the files of a pretraining corpus, tokenizes them, and caches the tokens."""
