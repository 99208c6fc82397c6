"""Fine-tuning an encoder on labelled examples. `run.py` has the steps, `plan.py` and `schedule.py` the defaults."""
