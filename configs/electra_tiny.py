"""ELECTRA at 2 layers x 128, with a generator a quarter as wide."""

import lmjax


def get_config():
    return lmjax.preset(
        "roberta_tiny",
        {
            "tokenizer.kind": "wordpiece",
            "tokenizer.lowercase": True,
            "tokenizer.vocab_size": 1024,
            "train.steps": 2500,
            "model.max_length": 256,
            "model.heads": 4,
            "model.family": "electra",
            "model.token_types": 2,
            "objective": lmjax.ReplacedTokenConfig(generator_share=0.25),
        },
    )
