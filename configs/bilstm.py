"""A BiLSTM on word vectors. A text is the maximum of its states, as in InferSent (Conneau et al. 2017)."""

import lmjax


def get_config():
    return lmjax.FinetuneConfig(readout=lmjax.ReadoutConfig(kind="bilstm", hidden=100))
