"""A linear classifier on a bag of words: the sum of a text's vectors goes straight to the head."""

import lmjax


def get_config():
    return lmjax.FinetuneConfig(readout=lmjax.ReadoutConfig(kind="bag"))
