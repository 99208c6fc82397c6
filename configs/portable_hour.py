"""An encoder that trains in an hour on two cores, as `fast_hour` does, and exports to transformers as DeBERTa-v2."""

import lmjax


def get_config():
    return lmjax.preset(
        "fast_hour",
        {
            "model.positions": "disentangled",
            "model.distance_projections": True,
            "model.convolution_size": 3,
            "model.norm": "post",
            "model.gated": False,
            "model.bias": True,
            "model.feed_forward": 576,  # This has as many weights as a gated layer of 384.
            "model.vector_start": 0.4,  # Longer spectral vectors would make related words look like matches.
            # A cased vocabulary takes the place of the case feature.
            "model.case_feature": False,
            "tokenizer.lowercase": False,
            # A specially initialised attention head and an auxiliary loss take the place of the match feature.
            "model.match_feature": False,
            "model.match_start": True,
            "objective.matches": 0.3,
        },
    )
