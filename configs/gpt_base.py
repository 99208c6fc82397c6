"""The smallest GPT-2 (Radford et al. 2019): 124M parameters, with GPT-3's rate and schedule for that size."""

import lmjax


def get_config():
    return lmjax.preset(
        "bert_base",
        {
            "data.length": 1024,
            "data.final_length": None,
            "tokenizer.kind": "bpe",
            "tokenizer.vocab_size": 50_257,
            "tokenizer.lowercase": False,
            "model.max_length": 1024,
            "model.norm_epsilon": 1e-05,
            "model.family": "gpt2",
            "model.causal": True,
            "model.norm": "pre",
            "model.embedding_norm": False,
            "model.token_types": 0,
            "model.activation": "gelu_tanh",
            "objective": lmjax.CausalLMConfig(),
            "train.steps": 600_000,
            "train.batch_size": 512,
            "train.learning_rate": 0.0006,
            "train.schedule": "cosine",
            "train.beta2": 0.95,
            "train.weight_decay": 0.1,
        },
    )
