"""The scores that tasks report, such as accuracy, F1 and correlations. They run from 0 to 100."""
