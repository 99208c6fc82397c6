"""word2vec's CBOW (Mikolov et al. 2013): the mean of the words around a word predicts it."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.CorpusConfig(),
        tokenizer=lmjax.VocabularyConfig(min_count=5, lowercase=True),
        model=lmjax.VectorsConfig(width=100),
        objective=lmjax.Word2VecConfig(kind="cbow", window=5, negatives=5, negative_power=0.75, subsample=1e-3),
        train=lmjax.TrainConfig(epochs=5, learning_rate=0.05, warmup=0.0),
    )
