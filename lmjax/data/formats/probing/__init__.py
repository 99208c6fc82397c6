"""Readers of the test sets that probe a model: facts, dependency trees, word pairs and analogies."""
