"""Turns text into token ids with their character offsets. `tokenizer.Tokenizer` is the interface."""
