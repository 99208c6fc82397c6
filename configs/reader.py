"""A BiLSTM reader with attention between question and passage, after DocumentQA (Clark and Gardner 2018)."""

import lmjax


def get_config():
    return lmjax.FinetuneConfig(task="squad", readout=lmjax.ReadoutConfig(kind="reader", hidden=64))
