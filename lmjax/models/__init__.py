"""The encoders, the heads on them, and text generation, as Flax modules. Nothing here reads or writes files."""
