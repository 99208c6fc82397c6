"""The BiLSTM-CRF tagger of Lample et al. (2016), with a BiLSTM over each word's characters."""

import lmjax


def get_config():
    return lmjax.FinetuneConfig(
        task="ner",
        readout=lmjax.ReadoutConfig(kind="bilstm", hidden=100, characters=25, dropout=0.5),
        crf=True,
        scheme="bioes",
    )
