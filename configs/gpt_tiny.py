"""GPT-2 at 2 layers x 128."""

import lmjax


def get_config():
    return lmjax.preset(
        "roberta_tiny",
        {
            "model.family": "gpt2",
            "model.causal": True,
            "model.norm": "pre",
            "model.embedding_norm": False,
            "model.token_types": 0,
            "model.activation": "gelu_tanh",
            "objective": lmjax.CausalLMConfig(),
            "data.length": 128,
            "data.final_length": None,
            "train.batch_size": 16,
        },
    )
