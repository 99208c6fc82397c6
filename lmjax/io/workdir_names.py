"""The names of the files and folders in a run's workdir."""

RUN = "run.json"
"""The run's settings, and the record of its data."""
RESULT = "result.json"
MODEL = "model"
"""The final model."""
CHECKPOINTS = "checkpoints"
"""A folder for each saved step, and the description and the tokenizer that they share."""
