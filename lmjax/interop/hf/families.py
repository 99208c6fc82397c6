"""How each family of Hugging Face models names its settings and tensors. Import and export read the same tables."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lmjax.models.pooling import Pooling
from lmjax.models.transformer_config import FamilyName


class Family(NamedTuple):
    title: str
    """The start of its classes' names."""
    prefix: str
    """What a model with a head puts before the names of its body."""
    settings: Mapping[str, tuple[str, Any]]
    """Our setting: theirs, and its default."""
    body: Mapping[str, str]
    """Our tensor or layer: theirs. `#` is a block's number, and `:1/3` the second third of a layer's outputs."""
    heads: Mapping[str, str]
    """The same for the rest. `segment`, `token` and `span` are the layers that answer tasks."""
    pooling: Pooling = "pooler"
    """What its head for texts reads."""
    fixed: Mapping[str, Any] = {}
    """Our settings that it has no choice in, where they differ from BERT's."""
    plain: Mapping[str, Any] = {}
    """Their settings that we have no choice in."""
    vocab_size: int = 30522
    """The size of the vocabulary where config.json states none."""
    aliases: Mapping[str, str] = {}
    """Maps each other name under which transformers takes a setting to the setting's own name."""
    head_dropouts: Mapping[str, tuple[str, float | None]] = {}
    """Maps the head for texts (`segment`), tokens (`token`) or answers (`span`) to its dropout's key and default."""
    head_activation: str | None = None
    """The activation of its masked-LM head, if that does not follow the blocks'."""

    @property
    def embeddings(self) -> str:
        """The name of its token embeddings."""
        return self.body["encoder/embeddings/tokens"]

    @property
    def output_table(self) -> str:
        """The name of the tensor that scores the vocabulary. Where it is tied to the embeddings, files leave it out."""
        return self.heads.get("masked_lm/table") or f"{self.heads['output']}.weight"

    @property
    def output_bias(self) -> str:
        return self.output_table.removesuffix("weight") + "bias"


def _blocks(ours: str, theirs: str, **names: str) -> dict[str, str]:
    return {f"{ours}/layer_#/{layer}": f"{theirs}.{name}" for layer, name in names.items()}


_SHAPE = {
    "layers": ("num_hidden_layers", 12),
    "width": ("hidden_size", 768),
    "heads": ("num_attention_heads", 12),
    "feed_forward": ("intermediate_size", 3072),
    "max_length": ("max_position_embeddings", 512),
    "init_std": ("initializer_range", 0.02),
    "tied": ("tie_word_embeddings", True),
}
_EMBEDDINGS = {
    "encoder/embeddings/tokens": "embeddings.word_embeddings.weight",
    "encoder/embeddings/positions": "embeddings.position_embeddings.weight",
    "encoder/embeddings/token_types": "embeddings.token_type_embeddings.weight",
    "encoder/embeddings/norm": "embeddings.LayerNorm",
}
_BERT_BODY = _EMBEDDINGS | _blocks(
    "encoder",
    "encoder.layer.#",
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    up="intermediate.dense",
    down="output.dense",
    feed_forward_norm="output.LayerNorm",
)
_TASKS = {"segment": "classifier", "token": "classifier", "span": "qa_outputs"}
_OWN_POOLER = _TASKS | {"pooler": "classifier.dense", "segment": "classifier.out_proj"}


def _masked_lm(transform: str, norm: str, decoder: str, bias: str = "") -> dict[str, str]:
    """Maps our masked-LM head's parts to theirs. `bias` is the saved name of the decoder's bias, if it has another."""
    return {
        "masked_lm/transform": transform,
        "masked_lm/norm": norm,
        "masked_lm/table": f"{decoder}.weight",
        "masked_lm/bias": bias or f"{decoder}.bias",
    }


def _head_dropouts(key: str, default: float | None) -> dict[str, tuple[str, Any]]:
    """Gives the heads for texts and for tokens the same dropout setting."""
    return dict.fromkeys(("segment", "token"), (key, default))


def _aliases(width: str, heads: str, layers: str, **others: str) -> dict[str, str]:
    return {"hidden_size": width, "num_attention_heads": heads, "num_hidden_layers": layers, **others}


BERT = Family(
    "Bert",
    "bert",
    _SHAPE
    | {
        "token_types": ("type_vocab_size", 2),
        "norm_epsilon": ("layer_norm_eps", 1e-12),
        "activation": ("hidden_act", "gelu"),
        "dropout": ("hidden_dropout_prob", 0.1),
        "attention_dropout": ("attention_probs_dropout_prob", 0.1),
    },
    _BERT_BODY | {"pooler": "pooler.dense"},
    _TASKS
    | _masked_lm(
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.decoder",
        "cls.predictions.bias",
    )
    | {"next_sentence": "cls.seq_relationship"},
    plain={"position_embedding_type": "absolute", "is_decoder": False},
    head_dropouts=_head_dropouts("classifier_dropout", None),
)
DISTILBERT = Family(
    "DistilBert",
    "distilbert",
    _SHAPE
    | {
        "layers": ("n_layers", 6),
        "width": ("dim", 768),
        "heads": ("n_heads", 12),
        "feed_forward": ("hidden_dim", 3072),
        "activation": ("activation", "gelu"),
        "dropout": ("dropout", 0.1),
        "attention_dropout": ("attention_dropout", 0.1),
    },
    _EMBEDDINGS
    | _blocks(
        "encoder",
        "transformer.layer.#",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        output="attention.out_lin",
        attention_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        feed_forward_norm="output_layer_norm",
    ),
    _TASKS | _masked_lm("vocab_transform", "vocab_layer_norm", "vocab_projector") | {"pooler": "pre_classifier"},
    "relu_pooler",
    fixed={"token_types": 0},
    aliases=_aliases("dim", "n_heads", "n_layers"),
    head_dropouts={"segment": ("seq_classif_dropout", 0.2), "span": ("qa_dropout", 0.1)},
)
ROBERTA = BERT._replace(
    title="Roberta",
    prefix="roberta",
    body=_BERT_BODY,
    heads=_OWN_POOLER | _masked_lm("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head.bias"),
    vocab_size=50265,
    head_activation="gelu",
)
ALBERT = BERT._replace(
    title="Albert",
    prefix="albert",
    settings={
        **BERT.settings,
        "width": ("hidden_size", 4096),
        "heads": ("num_attention_heads", 64),
        "feed_forward": ("intermediate_size", 16384),
        "embedding_width": ("embedding_size", 128),
        "activation": ("hidden_act", "gelu_new"),
        "dropout": ("hidden_dropout_prob", 0.0),
        "attention_dropout": ("attention_probs_dropout_prob", 0.0),
    },
    body=_EMBEDDINGS
    | {"encoder/embeddings/projection": "encoder.embedding_hidden_mapping_in", "pooler": "pooler"}
    | _blocks(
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
    heads=_TASKS
    | _masked_lm("predictions.dense", "predictions.LayerNorm", "predictions.decoder", "predictions.bias")
    | {"next_sentence": "sop_classifier.classifier"},
    fixed={"shared": True},
    plain={"position_embedding_type": "absolute", "num_hidden_groups": 1, "inner_group_num": 1},
    vocab_size=30000,
    head_dropouts=_head_dropouts("classifier_dropout_prob", 0.1),
)
ELECTRA = BERT._replace(
    title="Electra",
    prefix="electra",
    settings={
        **BERT.settings,
        "width": ("hidden_size", 256),
        "heads": ("num_attention_heads", 4),
        "feed_forward": ("intermediate_size", 1024),
        "embedding_width": ("embedding_size", 128),
    },
    body=_BERT_BODY | {"encoder/embeddings/projection": "embeddings_project"},
    heads=_OWN_POOLER
    | _masked_lm("generator_predictions.dense", "generator_predictions.LayerNorm", "generator_lm_head")
    | {
        "discriminator/transform": "discriminator_predictions.dense",
        "discriminator/score": "discriminator_predictions.dense_prediction",
    },
    pooling="gelu_pooler",
    head_activation="gelu",
)
MODERNBERT = Family(
    "ModernBert",
    "model",
    _SHAPE
    | {
        "layers": ("num_hidden_layers", 22),
        "feed_forward": ("intermediate_size", 1152),
        "max_length": ("max_position_embeddings", 8192),
        "norm_epsilon": ("norm_eps", 1e-5),
        "activation": ("hidden_activation", "gelu"),
        "bias": ("norm_bias", False),
        "head_activation": ("classifier_activation", "gelu"),
        "dropout": ("mlp_dropout", 0.0),
        "embedding_dropout": ("embedding_dropout", 0.0),
        "attention_dropout": ("attention_dropout", 0.0),
    },
    {
        "encoder/embeddings/tokens": "embeddings.tok_embeddings.weight",
        "encoder/embeddings/norm": "embeddings.norm",
        "encoder/final_norm": "final_norm",
    }
    | _blocks(
        "encoder",
        "layers.#",
        query="attn.Wqkv:0/3",
        key="attn.Wqkv:1/3",
        value="attn.Wqkv:2/3",
        output="attn.Wo",
        attention_norm="attn_norm",
        up="mlp.Wi:0/2",
        gate="mlp.Wi:1/2",
        down="mlp.Wo",
        feed_forward_norm="mlp_norm",
    ),
    _TASKS
    | _masked_lm("head.dense", "head.norm", "decoder")
    | {"span": "classifier", "neck/transform": "head.dense", "neck/norm": "head.norm"},
    "mean",
    fixed={"positions": "rotary", "token_types": 0, "norm": "pre", "gated": True},
    vocab_size=50368,
    head_dropouts=dict.fromkeys(("segment", "token", "span"), ("classifier_dropout", 0.0)),
)
GPT2 = Family(
    "GPT2",
    "transformer",
    {
        "layers": ("n_layer", 12),
        "width": ("n_embd", 768),
        "heads": ("n_head", 12),
        "feed_forward": ("n_inner", None),
        "max_length": ("n_positions", 1024),
        "norm_epsilon": ("layer_norm_epsilon", 1e-5),
        "activation": ("activation_function", "gelu_new"),
        "tied": ("tie_word_embeddings", True),
        "dropout": ("resid_pdrop", 0.1),
        "embedding_dropout": ("embd_pdrop", 0.1),
        "attention_dropout": ("attn_pdrop", 0.1),
        "init_std": ("initializer_range", 0.02),
    },
    {"encoder/embeddings/tokens": "wte.weight", "encoder/embeddings/positions": "wpe.weight"}
    | {"encoder/final_norm": "ln_f"}
    | _blocks(
        "encoder",
        "h.#",
        query="attn.c_attn:0/3",
        key="attn.c_attn:1/3",
        value="attn.c_attn:2/3",
        output="attn.c_proj",
        attention_norm="ln_1",
        up="mlp.c_fc",
        down="mlp.c_proj",
        feed_forward_norm="ln_2",
    ),
    _TASKS | {"segment": "score", "output": "lm_head"},
    "last",
    fixed={"causal": True, "token_types": 0, "norm": "pre", "embedding_norm": False},
    plain={"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False},
    vocab_size=50257,
    aliases=_aliases("n_embd", "n_head", "n_layer", max_position_embeddings="n_positions"),
    head_dropouts=_head_dropouts("classifier_dropout", None),
)


def _t5_stack(name: str, last: int) -> dict[str, str]:
    """`last` is the feed-forward layer's place in a block."""
    layers = {"attention_norm": "0.layer_norm", "cross_norm": "1.layer_norm", "feed_forward_norm": f"{last}.layer_norm"}
    for ours in ("query", "key", "value", "output"):
        layers |= {ours: f"0.SelfAttention.{ours[0]}", f"cross_{ours}": f"1.EncDecAttention.{ours[0]}"}
    layers |= {ours: f"{last}.DenseReluDense.{x}" for ours, x in (("up", "wi"), ("gate", "wi_1"), ("down", "wo"))}
    return _blocks(name, f"{name}.block.#.layer", **layers) | {
        f"{name}/distances": f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
        f"{name}/final_norm": f"{name}.final_layer_norm",
    }


T5 = Family(
    "T5",
    "transformer",
    {
        "layers": ("num_layers", 6),
        "decoder_layers": ("num_decoder_layers", None),
        "width": ("d_model", 512),
        "heads": ("num_heads", 8),
        "head_size": ("d_kv", 64),
        "feed_forward": ("d_ff", 2048),
        "max_length": ("n_positions", 512),
        "relative_buckets": ("relative_attention_num_buckets", 32),
        "relative_distance": ("relative_attention_max_distance", 128),
        "norm_epsilon": ("layer_norm_epsilon", 1e-6),
        "tied": ("tie_word_embeddings", True),
        "attention_dropout": ("dropout_rate", 0.1),
        "dropout": ("dropout_rate", 0.1),
    },
    {"encoder/embeddings/tokens": "shared.weight"} | _t5_stack("encoder", 1) | _t5_stack("decoder", 2),
    {"token": "classifier", "output": "lm_head"},
    "mean",
    fixed={"positions": "relative", "token_types": 0, "norm": "pre", "rms_norm": True}
    | {"embedding_norm": False, "bias": False},
    vocab_size=32128,
    aliases=_aliases("d_model", "num_heads", "num_layers", head_dim="d_kv"),
    head_dropouts=_head_dropouts("classifier_dropout", None),
)
FAMILIES: dict[FamilyName, Family] = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA._replace(title="XLMRoberta", vocab_size=30522),
    "albert": ALBERT,
    "electra": ELECTRA,
    "modernbert": MODERNBERT,
    "gpt2": GPT2,
    "t5": T5,
}
