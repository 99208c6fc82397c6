"""BERT at 2 layers x 128 that predicts whole spans. `--objective.phrases` adds a list of phrases and names."""

import lmjax


def get_config():
    return lmjax.preset(
        "roberta_tiny",
        {
            "tokenizer.kind": "wordpiece",
            "tokenizer.lowercase": True,
            "model.family": "bert",
            "model.token_types": 2,
            "objective.span": 1.5,
        },
    )
