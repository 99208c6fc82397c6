"""Trains any objective on any number of devices. Start reading at `loop.py`. Nothing here knows a model."""
