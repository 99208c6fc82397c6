"""Flags in, JSON out."""
