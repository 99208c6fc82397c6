"""ELMo (Peters et al. 2018): 93.6M parameters, with bilm-tf's recipe for the One Billion Word Benchmark."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.DataConfig(length=20, eval_rows=4096),
        tokenizer=lmjax.VocabularyConfig(vocab_size=793_471, min_count=3, lowercase=False, treebank=True),
        model=lmjax.ElmoConfig(),
        objective=lmjax.BidirectionalLMConfig(samples=8192),
        train=lmjax.TrainConfig(
            epochs=10,
            batch_size=128,
            optimizer="adagrad",
            learning_rate=0.2,
            schedule="constant",
            warmup=0.0,
            weight_decay=0.0,
        ),
    )
