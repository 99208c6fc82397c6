"""The errors, array types and random numbers that every other package uses."""
