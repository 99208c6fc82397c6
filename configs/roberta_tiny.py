"""RoBERTa at 2 layers x 128, with a recipe for minutes on a CPU. The other families' tiny presets build on it."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.DataConfig(length=32, final_length=128, final_share=0.05),
        tokenizer=lmjax.TokenizerConfig(kind="bpe", vocab_size=8192, lowercase=False),
        model=lmjax.TransformerConfig(
            layers=2,
            width=128,
            heads=2,
            feed_forward=512,
            max_length=128,
            token_types=1,
            norm_epsilon=1e-5,
            dropout=0.0,
            attention_dropout=0.0,
            local_start=True,
            family="roberta",
        ),
        objective=lmjax.MaskedLMConfig(mask_rate=0.2, next_sentence=0.0, unigram_bias=True),
        train=lmjax.TrainConfig(
            steps=600,
            batch_size=64,
            optimizer="muon",
            muon_learning_rate=0.01,
            learning_rate=3e-3,
            beta2=0.98,
            epsilon=1e-8,
            warmup=0.06,
        ),
    )
