"""ELECTRA (Clark et al., 2020)."""

from typing import Any

from lmjax.interop.hf.architectures import HfConfig
from lmjax.interop.hf.families.base import ConfigKey, HfClass
from lmjax.interop.hf.families.bert import BLOCK_NAMES, EMBEDDING_NAMES, Bert


class Electra(Bert):
    """BERT with embeddings that may be narrower than the blocks, and with a head that detects replaced tokens."""

    model_type = "electra"
    class_prefix = "Electra"
    base_model_prefix = "electra"

    config_keys = {
        **Bert.config_keys,
        "width": ConfigKey("hidden_size", 256),
        "heads": ConfigKey("num_attention_heads", 4),
        "feed_forward": ConfigKey("intermediate_size", 1024),
        "embedding_width": ConfigKey("embedding_size", 128),
    }

    base_model_names = {**EMBEDDING_NAMES, "encoder/embeddings/projection": "embeddings_project", **BLOCK_NAMES}
    head_names = {
        "masked_lm/transform": "generator_predictions.dense",
        "masked_lm/norm": "generator_predictions.LayerNorm",
        "masked_lm/table": "generator_lm_head.weight",
        "masked_lm/bias": "generator_lm_head.bias",
        "discriminator/transform": "discriminator_predictions.dense",
        "discriminator/score": "discriminator_predictions.dense_prediction",
        "pooler": "classifier.dense",
    }
    classifier_names = {**Bert.classifier_names, "sequence_classification": "classifier.out_proj"}

    pretrained_classes = (
        HfClass("ForPreTraining", ("discriminator",)),
        HfClass("ForMaskedLM", ("masked_lm",)),
    )
    masked_lm_activation = "gelu"
    default_pooling = "gelu_pooler"
    supports_multiple_choice = False

    def read_config(self, hf_config: HfConfig) -> dict[str, Any]:
        fields = super().read_config(hf_config)
        if fields["embedding_width"] == fields["width"]:  # ELECTRA then has no projection, unlike ALBERT.
            fields["embedding_width"] = None
        return fields
