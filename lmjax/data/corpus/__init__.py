"""From a corpus's files to its cached tokens."""
