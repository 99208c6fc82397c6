"""Reads collections of documents, queries, and judgements of which documents answer which queries."""
