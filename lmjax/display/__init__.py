"""The terminal and pictures."""
