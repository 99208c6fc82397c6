"""The files that sentence-transformers adds to a transformers model's folder."""
