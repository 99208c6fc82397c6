"""GloVe (Pennington et al. 2014): weighted least squares on the logarithms of co-occurrence counts."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.CorpusConfig(),
        tokenizer=lmjax.VocabularyConfig(min_count=5),
        model=lmjax.VectorsConfig(width=100),
        objective=lmjax.GloveConfig(window=15, max_count=5.0, power=0.75, center=True),
        train=lmjax.TrainConfig(epochs=10, learning_rate=0.15, schedule="constant", warmup=0.0),
    )
