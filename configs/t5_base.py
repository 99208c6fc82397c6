"""T5-base (Raffel et al. 2020) in its 1.1 form: 248M parameters. AdamW stands in for the paper's Adafactor."""

import lmjax


def get_config():
    return lmjax.preset(
        "bert_base",
        {
            "data.length": 512,
            "data.final_length": None,
            "tokenizer.kind": "sentencepiece",
            "tokenizer.vocab_size": 32_028,
            "tokenizer.lowercase": False,
            "model": lmjax.TransformerConfig(
                decoder_layers=12,
                feed_forward=2048,
                positions="relative",
                token_types=0,
                norm="pre",
                rms_norm=True,
                embedding_norm=False,
                norm_epsilon=1e-06,
                activation="gelu_tanh",
                gated=True,
                bias=False,
                tied=False,
                dropout=0.0,
                attention_dropout=0.0,
                family="t5",
            ),
            "objective": lmjax.SpanCorruptionConfig(),
            "train.steps": 524_288,
            "train.batch_size": 128,
            "train.learning_rate": 0.0005,
            "train.schedule": "noam",
            "train.warmup_steps": 10_000,
        },
    )
