"""ALBERT-base (Lan et al. 2020): 12M parameters. AdamW at 256 rows stands in for the paper's LAMB at 4,096."""

import lmjax


def get_config():
    return lmjax.preset(
        "bert_base",
        {
            "data.length": 512,
            "data.final_length": None,
            "tokenizer.kind": "sentencepiece",
            "tokenizer.vocab_size": 30_000,
            "model.family": "albert",
            "model.embedding_width": 128,
            "model.shared": True,
            "model.activation": "gelu_tanh",
            "model.dropout": 0.0,
            "model.attention_dropout": 0.0,
            "objective.span": 1.6,
            "objective.next_sentence": 0.0,
            "objective.sentence_order": 1.0,
        },
    )
