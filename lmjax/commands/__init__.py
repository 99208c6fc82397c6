"""The command line. Each command has a file of its name, whose function takes a config and returns JSON values."""
