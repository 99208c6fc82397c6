"""The most that an hour on two cores gives: `fast_tiny`'s block, with features that no Hugging Face model has."""

import lmjax


def get_config():
    return lmjax.preset(
        "fast_tiny",
        {
            "data.length": 64,
            "tokenizer.vocab_size": 16_384,
            "model.token_types": 2,
            "model.case_feature": True,
            "model.match_feature": True,
            "model.vector_start": 1.0,
            "objective.next_sentence": 0.5,
            "objective.repeats": 0.0,
            "objective.samples": 1024,
            "train.minutes": 58,
        },
    )
