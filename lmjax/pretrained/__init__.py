"""The object that `lmjax.load` returns, and its format on disk."""
