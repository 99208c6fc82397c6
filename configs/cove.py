"""CoVe (McCann et al. 2017): two BiLSTMs of 300 on word vectors, trained by translation. `init` names the vectors."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.ParallelDataConfig(length=48),
        tokenizer=lmjax.VocabularyConfig(vocab_size=50_000, min_count=2),
        model=lmjax.CoveConfig(),
        objective=lmjax.CoveTranslationConfig(),
        train=lmjax.TrainConfig(
            steps=1200,
            batch_size=32,
            optimizer="muon",
            muon_learning_rate=0.01,
            learning_rate=4e-3,
            beta2=0.98,
            epsilon=1e-8,
            warmup=0.05,
        ),
    )
