"""Fine-tuning an encoder on labelled examples. `run.py` has the steps of a run, and `plan.py` has every default."""
