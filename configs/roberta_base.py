"""RoBERTa-base (Liu et al. 2019): 125M parameters; full-length rows in large batches, and no pairs."""

import lmjax


def get_config():
    return lmjax.preset(
        "bert_base",
        {
            "data.length": 512,
            "data.final_length": None,
            "tokenizer.kind": "bpe",
            "tokenizer.vocab_size": 50_265,
            "tokenizer.lowercase": False,
            "model.family": "roberta",
            "model.token_types": 1,
            "model.norm_epsilon": 1e-05,
            "objective.next_sentence": 0.0,
            "train.steps": 500_000,
            "train.batch_size": 8192,
            "train.learning_rate": 0.0006,
            "train.warmup": 0.048,
            "train.beta2": 0.98,
            "train.clip_norm": 0.0,
        },
    )
