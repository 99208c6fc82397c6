"""Spectral word vectors (Stratos, Collins and Hsu 2015): square-root counts, CCA scaling and a truncated SVD."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.CorpusConfig(),
        tokenizer=lmjax.VocabularyConfig(min_count=5),
        model=lmjax.VectorsConfig(width=100),
        objective=lmjax.SpectralConfig(window=5, context_smoothing=0.75, singular_power=0.0),
        train=lmjax.TrainConfig(),
    )
