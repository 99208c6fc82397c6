"""ELECTRA at 2 layers x 128, with a generator a quarter as wide."""

import lmjax


def get_config():
    return lmjax.preset(
        "roberta_tiny",
        {
            "data.length": 32,
            "data.final_length": 128,
            "train.batch_size": 64,
            "tokenizer.kind": "wordpiece",
            "tokenizer.lowercase": True,
            "tokenizer.vocab_size": 2048,
            "model.heads": 4,
            "train.muon_learning_rate": 0.01,
            "model.family": "electra",
            "model.token_types": 2,
            "objective": lmjax.ReplacedTokenConfig(generator=0.25),
        },
    )
