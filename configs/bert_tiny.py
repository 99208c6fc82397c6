"""BERT-Tiny (Turc et al. 2019): 2 layers x 128, with a recipe for a laptop. `fast_tiny` learns far sooner."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        model=lmjax.TransformerConfig(layers=2, width=128, heads=2, feed_forward=512),
        train=lmjax.TrainConfig(steps=10_000, batch_size=32, learning_rate=1e-3, warmup=0.06),
    )
