"""A translator for an hour on two cores and tens of thousands of pairs: T5's block at 4 + 4 layers x 128, with Muon."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.ParallelDataConfig(length=64),
        tokenizer=lmjax.TokenizerConfig(kind="bpe", vocab_size=5000, lowercase=False),
        model=lmjax.TransformerConfig(
            layers=4,
            decoder_layers=4,
            width=128,
            heads=4,
            feed_forward=320,
            max_length=256,
            positions="relative",
            token_types=0,
            norm="pre",
            rms_norm=True,
            embedding_norm=False,
            norm_epsilon=1e-6,
            activation="gelu_tanh",
            gated=True,
            bias=False,
            dropout=0.25,
            attention_dropout=0.0,
            family="t5",
        ),
        objective=lmjax.TranslationConfig(),
        train=lmjax.TrainConfig(
            minutes=57,
            batch_size=32,
            optimizer="muon",
            muon_learning_rate=0.01,
            learning_rate=2e-2,
            beta2=0.98,
            epsilon=1e-8,
            weight_decay=0.1,
            warmup=0.02,
            average=5,
        ),
    )
