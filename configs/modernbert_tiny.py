"""`fast_tiny` with ModernBERT's byte-level BPE, random first embeddings, and local attention in its second layer."""

import lmjax


def get_config():
    return lmjax.preset(
        "fast_tiny",
        {
            "tokenizer.kind": "bpe",
            "tokenizer.lowercase": False,
            "model.local_window": 16,
            "model.global_every": 2,
            "model.local_rotary_base": 1000.0,
            "model.vector_start": 0.0,
            "train.steps": 500,
        },
    )
