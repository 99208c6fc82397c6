"""Searches a collection of documents by vectors, by words or by both."""
