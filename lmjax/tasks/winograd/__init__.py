"""Winograd schemas: the task `wsc`, and GLUE's `wnli`, which is made from them."""
