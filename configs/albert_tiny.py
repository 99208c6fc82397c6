"""ALBERT at 2 layers x 128: embeddings of 64, one shared block, and sentence order."""

import lmjax


def get_config():
    return lmjax.preset(
        "roberta_tiny",
        {
            "tokenizer.kind": "sentencepiece",
            "tokenizer.lowercase": True,
            "model.family": "albert",
            "model.embedding_width": 64,
            "model.shared": True,
            "model.token_types": 2,
            "model.activation": "gelu_tanh",
            "objective.sentence_order": 1.0,
        },
    )
