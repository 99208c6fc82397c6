"""Pretrain language representations in JAX and transfer them to tasks."""

__version__ = "0.1.0"
