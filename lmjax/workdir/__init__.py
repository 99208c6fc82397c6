"""The folder in which a run keeps its record, checkpoints and result."""
