"""XLM-RoBERTa-base (Conneau et al. 2020): 278M parameters. Give `--data.train` one entry for each language."""

import lmjax


def get_config():
    return lmjax.preset(
        "roberta_base",
        {
            "data.train": (),
            "data.temperature": 1 / 0.3,
            "tokenizer.kind": "sentencepiece",
            "tokenizer.vocab_size": 250_002,
            "model.family": "xlm-roberta",
            "train.steps": 1_500_000,
        },
    )
