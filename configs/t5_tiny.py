"""T5 1.1 at 2 + 2 layers x 128."""

import lmjax


def get_config():
    shape = {"layers": 2, "decoder_layers": 2, "width": 128, "heads": 2, "feed_forward": 320}
    return lmjax.preset(
        "roberta_tiny",
        {
            "train.steps": 600,
            "tokenizer.kind": "sentencepiece",
            "tokenizer.vocab_size": 8092,
            "model": lmjax.override(lmjax.preset("t5_base").model, shape),
            "objective": lmjax.SpanCorruptionConfig(),
        },
    )
