"""What makes a classifier's scores mean something: calibration, abstention, and the scores and plots that check it."""
