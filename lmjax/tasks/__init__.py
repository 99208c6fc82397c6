"""What an encoder can be fine-tuned to do, with a file or a folder for each task.

To add a task that gives one answer for each row of a table, subclass `TableTask` from `base/table_task.py`, as
`regress.py` does, and list an instance in `catalog.py`. Any other task subclasses `Task` from `base/task.py`, as
`gap.py` does.
"""
