"""An encoder for an hour on two cores that transformers can load: `fast_hour`'s recipe with DeBERTa-v2's block."""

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
            "model.feed_forward": 576,
            "model.vector_start": 0.4,
            # A cased vocabulary takes the place of the case feature.
            "model.case_feature": False,
            "tokenizer.lowercase": False,
            # An attention head learns to compute the match feature.
            "model.match_feature": False,
            "model.match_start": True,
            "objective.matches": 0.3,
        },
    )
