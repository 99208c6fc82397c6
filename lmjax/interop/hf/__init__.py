"""Hugging Face's model files, in both directions."""
