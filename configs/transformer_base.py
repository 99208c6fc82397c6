"""The base model of "Attention Is All You Need" (Vaswani et al. 2017), for millions of pairs: 63M parameters."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.ParallelDataConfig(length=128, eval_rows=3000),
        tokenizer=lmjax.TokenizerConfig(kind="bpe", vocab_size=37_000, lowercase=False),
        model=lmjax.TransformerConfig(
            layers=6,
            decoder_layers=6,
            width=512,
            heads=8,
            feed_forward=2048,
            positions="sinusoidal",
            scaled_embeddings=True,
            token_types=0,
            embedding_norm=False,
            norm_epsilon=1e-6,
            activation="relu",
            attention_dropout=0.0,
        ),
        objective=lmjax.TranslationConfig(label_smoothing=0.1, beams=4, length_penalty=0.6),
        train=lmjax.TrainConfig(
            steps=100_000,
            batch_size=224,  # About 25,000 tokens of each language.
            schedule="noam",
            learning_rate=(512 * 4000) ** -0.5,  # The peak of the paper's formula, after 4,000 steps.
            weight_decay=0.0,
            clip_norm=0.0,
            average=5,
        ),
    )
