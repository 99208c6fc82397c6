"""Coreference resolution in whole documents. The task itself is in `coref.py`."""
