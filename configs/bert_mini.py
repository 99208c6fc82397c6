"""BERT-Mini (Turc et al. 2019): 4 layers x 256."""

import lmjax


def get_config():
    shape = {"model.layers": 4, "model.width": 256, "model.heads": 4, "model.feed_forward": 1024}
    return lmjax.preset("bert_tiny", shape | {"train.learning_rate": 5e-4})
