"""ALBERT (Lan et al., 2020)."""

from lmjax.interop.hf.families.base import ConfigKey, block_names
from lmjax.interop.hf.families.bert import EMBEDDING_NAMES, Bert


class Albert(Bert):
    """BERT with narrow embeddings, and with one block's weights shared by all layers."""

    model_type = "albert"
    class_prefix = "Albert"
    base_model_prefix = "albert"
    tokenizer_class = "AlbertTokenizer"

    default_vocab_size = 30000
    config_keys = {
        **Bert.config_keys,
        "width": ConfigKey("hidden_size", 4096),
        "heads": ConfigKey("num_attention_heads", 64),
        "feed_forward": ConfigKey("intermediate_size", 16384),
        "embedding_width": ConfigKey("embedding_size", 128),
        "activation": ConfigKey("hidden_act", "gelu_new"),
        "dropout": ConfigKey("hidden_dropout_prob", 0.0),
        "attention_dropout": ConfigKey("attention_probs_dropout_prob", 0.0),
    }
    fixed_fields = {"shared": True}
    fixed_keys = {"position_embedding_type": "absolute", "num_hidden_groups": 1, "inner_group_num": 1}
    head_dropout_keys = {
        "sequence_classification": ConfigKey("classifier_dropout_prob", 0.1),
        "token_classification": ConfigKey("classifier_dropout_prob", 0.1),
    }

    base_model_names = {
        **EMBEDDING_NAMES,
        "encoder/embeddings/projection": "encoder.embedding_hidden_mapping_in",
        **block_names(
            "encoder",
            "encoder.albert_layer_groups.0.albert_layers.0",
            query="attention.query",
            key="attention.key",
            value="attention.value",
            output="attention.dense",
            attention_norm="attention.LayerNorm",
            up="ffn",
            down="ffn_output",
            feed_forward_norm="full_layer_layer_norm",
        ),
        "pooler": "pooler",
    }
    head_names = {
        "masked_lm/transform": "predictions.dense",
        "masked_lm/norm": "predictions.LayerNorm",
        "masked_lm/table": "predictions.decoder.weight",
        "masked_lm/bias": "predictions.bias",
        "next_sentence": "sop_classifier.classifier",
    }
