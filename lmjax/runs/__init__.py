"""The Python form of each command."""
