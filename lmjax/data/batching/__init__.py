"""Turns tokens into batches of a fixed shape, for pretraining, fine-tuning and inference."""
