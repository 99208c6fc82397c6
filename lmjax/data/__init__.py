"""Reads users' files, tables and corpora, and turns their text into batches."""
