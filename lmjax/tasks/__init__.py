"""What an encoder is fine-tuned to do."""
