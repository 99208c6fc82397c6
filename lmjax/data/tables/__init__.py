"""Reads and writes tables. `reader.read_table` and `writers.write_table` are the entry points.

To add a format, subclass `table_format.TableFormat` in a new file, and add it to the list in `registry.py`.
"""
