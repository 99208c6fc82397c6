"""ELECTRA-base (Clark et al. 2020): 110M parameters, with a generator a third as wide."""

import lmjax


def get_config():
    return lmjax.preset(
        "bert_base",
        {
            "data.length": 512,
            "data.final_length": None,
            "model.family": "electra",
            "objective": lmjax.ReplacedTokenConfig(),
            "train.steps": 766_000,
            "train.learning_rate": 0.0002,
            "train.warmup": 0.013,
        },
    )
