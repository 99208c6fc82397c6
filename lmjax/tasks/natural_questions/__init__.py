"""Natural Questions. The task itself is in `nq.py`."""
