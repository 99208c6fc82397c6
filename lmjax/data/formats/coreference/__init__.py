"""Readers of coreference data: CoNLL-2012, GAP and Winograd schemas."""
