"""The recipe of `fast_tiny` at BERT-base's size, for an accelerator. Its rates are scaled from `fast_tiny`'s."""

import lmjax


def get_config():
    return lmjax.preset(
        "fast_tiny",
        {
            "data.final_length": 512,
            "data.eval_rows": 128,
            "tokenizer.vocab_size": 32_768,
            "model.layers": 12,
            "model.width": 768,
            "model.heads": 12,
            "model.feed_forward": 2048,
            "model.max_length": 512,
            "model.rotary_base": 10_000.0,
            "train.steps": 100_000,
            "train.batch_size": 256,
            "train.muon_learning_rate": None,
            "train.learning_rate": None,
        },
    )
