"""BERT (Devlin et al., 2019). Several other families are described by how they differ from it."""

from collections.abc import Mapping
from typing import Any

from lmjax.interop.hf.architectures import HeadType
from lmjax.interop.hf.families.base import ConfigKey, Family, HfClass, block_names
from lmjax.models.encoder_config import Pooling

EMBEDDING_NAMES = {
    "encoder/embeddings/tokens": "embeddings.word_embeddings.weight",
    "encoder/embeddings/positions": "embeddings.position_embeddings.weight",
    "encoder/embeddings/token_types": "embeddings.token_type_embeddings.weight",
    "encoder/embeddings/norm": "embeddings.LayerNorm",
}
BLOCK_NAMES = block_names(
    "encoder",
    "encoder.layer.{n}",
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    up="intermediate.dense",
    down="output.dense",
    feed_forward_norm="output.LayerNorm",
)


class Bert(Family):
    """A post-norm encoder with learned positions and token types."""

    model_type = "bert"
    class_prefix = "Bert"
    base_model_prefix = "bert"
    tokenizer_class = "BertTokenizer"

    default_vocab_size = 30522
    config_keys = {
        "layers": ConfigKey("num_hidden_layers", 12),
        "width": ConfigKey("hidden_size", 768),
        "heads": ConfigKey("num_attention_heads", 12),
        "feed_forward": ConfigKey("intermediate_size", 3072),
        "max_length": ConfigKey("max_position_embeddings", 512),
        "init_std": ConfigKey("initializer_range", 0.02),
        "tied": ConfigKey("tie_word_embeddings", True),
        "token_types": ConfigKey("type_vocab_size", 2),
        "norm_epsilon": ConfigKey("layer_norm_eps", 1e-12),
        "activation": ConfigKey("hidden_act", "gelu"),
        "dropout": ConfigKey("hidden_dropout_prob", 0.1),
        "attention_dropout": ConfigKey("attention_probs_dropout_prob", 0.1),
    }
    fixed_keys: Mapping[str, Any] = {"position_embedding_type": "absolute", "is_decoder": False}
    head_dropout_keys: Mapping[HeadType, ConfigKey] = {
        "sequence_classification": ConfigKey("classifier_dropout", None),
        "token_classification": ConfigKey("classifier_dropout", None),
    }

    base_model_names = {**EMBEDDING_NAMES, **BLOCK_NAMES, "pooler": "pooler.dense"}
    head_names = {
        "masked_lm/transform": "cls.predictions.transform.dense",
        "masked_lm/norm": "cls.predictions.transform.LayerNorm",
        "masked_lm/table": "cls.predictions.decoder.weight",
        "masked_lm/bias": "cls.predictions.bias",
        "next_sentence": "cls.seq_relationship",
    }
    classifier_names: Mapping[HeadType, str] = {
        "sequence_classification": "classifier",
        "token_classification": "classifier",
        "question_answering": "qa_outputs",
    }

    pretrained_classes: tuple[HfClass, ...] = (
        HfClass("ForPreTraining", ("masked_lm", "pooler", "next_sentence")),
        HfClass("ForMaskedLM", ("masked_lm",)),
    )
    default_pooling: Pooling = "pooler"
    supports_multiple_choice = True
