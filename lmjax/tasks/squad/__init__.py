"""Extractive question answering, as in SQuAD. The task itself is in `squad_task.py`."""
