"""A file for each command: flags in, JSON out."""
