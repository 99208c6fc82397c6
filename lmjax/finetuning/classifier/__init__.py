"""What a classifier's run does beyond any other task's: it starts from a probe, self-trains, and is calibrated."""
