"""Scorers in plain NumPy. Scores run from 0 to 100."""
