"""ModernBERT-base (Warner et al. 2024): 150M parameters, at its first length and for a part of its 2T tokens."""

import lmjax


def get_config():
    return lmjax.preset(
        "fast_base",
        {
            "data.length": 1024,
            "data.final_length": None,
            "tokenizer.kind": "bpe",
            "tokenizer.vocab_size": 50_368,
            "tokenizer.lowercase": False,
            "model.layers": 22,
            "model.feed_forward": 1152,
            "model.max_length": 8192,
            "model.rotary_base": 160_000.0,
            "model.local_window": 64,
            "model.vector_start": 0.0,
            "objective.mask_rate": 0.3,
            "objective.repeats": 0.0,
            "train.optimizer": "adamw",
            "train.batch_size": 4608,
            "train.learning_rate": 0.0008,
            "train.muon_learning_rate": 0.005,  # Only `train.optimizer=muon` uses it.
        },
    )
