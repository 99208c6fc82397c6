"""The best encoder for an hour on two cores: `fast_tiny`'s block, with features that no Hugging Face model has."""

import lmjax


def get_config():
    return lmjax.preset(
        "fast_tiny",
        {
            "data.length": 64,
            "data.final_length": 128,
            "data.final_share": 0.25,
            "tokenizer.vocab_size": 16_384,
            "model.layers": 3,
            "model.width": 192,
            "model.heads": 3,
            "model.feed_forward": 384,
            "model.token_types": 2,
            "model.vector_start": 1.0,
            "model.case_feature": True,
            "model.match_feature": True,
            "objective.mask_rate": 0.3,
            "objective.next_sentence": 0.5,
            "objective.repeats": 0.0,
            "objective.samples": 1024,
            "train.minutes": 57,
            "train.batch_size": 64,
            "train.muon_learning_rate": 0.01,
            "train.learning_rate": 2e-3,
            "train.weight_decay": 0.1,  # Muon's weights grow without it, and then fine-tune slowly
            "train.warmup": 0.03,
        },
    )
