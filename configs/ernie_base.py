"""BERT-base with ERNIE's masking (Sun et al. 2019): whole spans, and the entries of `--objective.phrases`."""

import lmjax


def get_config():
    return lmjax.preset("bert_base", {"objective.span": 2.0})
