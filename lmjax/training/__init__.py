"""The training loop and its steps, for any model and any number of devices. Start reading at `loop.py`."""
