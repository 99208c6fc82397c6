"""XLM-RoBERTa at 2 layers x 128. Give `--data.train` one file, folder or glob for each language."""

import lmjax


def get_config():
    return lmjax.preset(
        "roberta_tiny",
        {
            "data.temperature": 3.0,
            "tokenizer.kind": "sentencepiece",
            "model.family": "xlm-roberta",
        },
    )
