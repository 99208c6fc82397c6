"""From text to token ids and their offsets."""
