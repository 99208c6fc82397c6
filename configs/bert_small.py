"""BERT-Small (Turc et al. 2019): 4 layers x 512."""

import lmjax


def get_config():
    shape = {"model.layers": 4, "model.width": 512, "model.heads": 8, "model.feed_forward": 2048}
    return lmjax.preset("bert_tiny", shape | {"train.learning_rate": 3e-4, "data.eval_rows": 512})
