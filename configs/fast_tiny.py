"""An encoder that learns in minutes on a CPU: ModernBERT's block at 2 layers x 128, trained with Muon."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.DataConfig(length=128),
        tokenizer=lmjax.TokenizerConfig(vocab_size=8192),
        model=lmjax.TransformerConfig(
            layers=2,
            width=128,
            heads=2,
            feed_forward=320,
            max_length=128,
            positions="rotary",
            rotary_base=1000.0,
            token_types=0,
            norm="pre",
            norm_epsilon=1e-5,
            gated=True,
            bias=False,
            dropout=0.0,
            attention_dropout=0.0,
            vector_start=0.3,  # At 1, related words look too alike to the `repeats` head, and STS-B falls to 59.
        ),
        objective=lmjax.MaskedLMConfig(mask_rate=0.25, next_sentence=0.0, repeats=0.3, unigram_bias=True),
        train=lmjax.TrainConfig(
            steps=1500,
            batch_size=32,
            optimizer="muon",
            muon_learning_rate=0.02,
            learning_rate=3e-3,
            beta2=0.98,
            epsilon=1e-8,
            warmup=0.06,
        ),
    )
