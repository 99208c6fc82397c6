"""ELECTRA at 2 layers x 128, with a generator half as wide."""

import lmjax


def get_config():
    return lmjax.preset(
        "roberta_tiny",
        {
            "tokenizer.kind": "wordpiece",
            "tokenizer.lowercase": True,
            "model.family": "electra",
            "model.token_types": 2,
            "objective": lmjax.ReplacedTokenConfig(mask_rate=0.2, generator=0.5, detection=10.0),
        },
    )
