"""DistilBERT (Sanh et al., 2019)."""

from lmjax.interop.hf.families.base import ConfigKey, Family, block_names
from lmjax.interop.hf.families.bert import EMBEDDING_NAMES


class DistilBert(Family):
    """BERT without token types, under other names. The pooler belongs to the sequence classifier, and uses ReLU."""

    model_type = "distilbert"
    class_prefix = "DistilBert"
    base_model_prefix = "distilbert"
    tokenizer_class = "BertTokenizer"

    default_vocab_size = 30522
    config_keys = {
        "layers": ConfigKey("n_layers", 6),
        "width": ConfigKey("dim", 768),
        "heads": ConfigKey("n_heads", 12),
        "feed_forward": ConfigKey("hidden_dim", 3072),
        "max_length": ConfigKey("max_position_embeddings", 512),
        "init_std": ConfigKey("initializer_range", 0.02),
        "tied": ConfigKey("tie_word_embeddings", True),
        "activation": ConfigKey("activation", "gelu"),
        "dropout": ConfigKey("dropout", 0.1),
        "attention_dropout": ConfigKey("attention_dropout", 0.1),
    }
    fixed_fields = {"token_types": 0}
    key_aliases = {"hidden_size": "dim", "num_attention_heads": "n_heads", "num_hidden_layers": "n_layers"}
    head_dropout_keys = {
        "sequence_classification": ConfigKey("seq_classif_dropout", 0.2),
        "question_answering": ConfigKey("qa_dropout", 0.1),
    }

    base_model_names = {
        **EMBEDDING_NAMES,
        **block_names(
            "encoder",
            "transformer.layer.{n}",
            query="attention.q_lin",
            key="attention.k_lin",
            value="attention.v_lin",
            output="attention.out_lin",
            attention_norm="sa_layer_norm",
            up="ffn.lin1",
            down="ffn.lin2",
            feed_forward_norm="output_layer_norm",
        ),
    }
    head_names = {
        "masked_lm/transform": "vocab_transform",
        "masked_lm/norm": "vocab_layer_norm",
        "masked_lm/table": "vocab_projector.weight",
        "masked_lm/bias": "vocab_projector.bias",
        "pooler": "pre_classifier",
    }
    classifier_names = {
        "sequence_classification": "classifier",
        "token_classification": "classifier",
        "question_answering": "qa_outputs",
    }

    default_pooling = "relu_pooler"
    supports_multiple_choice = True
