"""The scores that tasks report, such as accuracy, F1 and correlations. They are scaled to 100, not to 1."""
