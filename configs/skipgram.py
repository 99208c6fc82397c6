"""word2vec's skip-gram (Mikolov et al. 2013): each of the words around a word predicts it."""

import lmjax


def get_config():
    return lmjax.preset("cbow", {"objective.kind": "skipgram", "train.learning_rate": 0.025})
