"""Compiles a training step for accelerators that are not at hand, and reads its costs from the compiled program."""
