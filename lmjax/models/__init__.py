"""Flax modules. No I/O."""
