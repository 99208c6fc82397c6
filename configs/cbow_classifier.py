"""A classifier on the mean of a text's word vectors, with one hidden layer."""

import lmjax


def get_config():
    return lmjax.FinetuneConfig(readout=lmjax.ReadoutConfig(kind="mean", hidden=100))
