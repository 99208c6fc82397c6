"""T5 1.1 at 2 + 2 layers x 128."""

import lmjax


def get_config():
    shape = {"layers": 2, "decoder_layers": 2, "width": 128, "heads": 2, "feed_forward": 320}
    return lmjax.preset(
        "roberta_tiny",
        {
            "data.length": 64,
            "data.final_length": None,
            "train.batch_size": 32,
            "train.steps": 800,
            "tokenizer.kind": "sentencepiece",
            "tokenizer.vocab_size": 1948,
            "model": lmjax.override(lmjax.preset("t5_base").model, shape),
            "objective": lmjax.SpanCorruptionConfig(mask_rate=0.35),
        },
    )
