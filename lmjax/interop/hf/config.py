"""From Hugging Face's config.json to a `TransformerConfig` and back, with what the families' tables cannot say."""

from dataclasses import asdict, replace
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.interop.hf.families import FAMILIES
from lmjax.models.transformer_config import FamilyName, TransformerConfig

Settings = dict[str, Any]

_THEIR_ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_new", "relu": "relu", "silu": "silu"}
_OUR_ACTIVATIONS = {theirs: ours for ours, theirs in _THEIR_ACTIVATIONS.items()}
_OUR_ACTIVATIONS |= {"gelu_pytorch_tanh": "gelu_tanh", "gelu_fast": "gelu_tanh", "gelu_python": "gelu", "swish": "silu"}
_FALLS_BACK_TO = {"embedding_dropout": "dropout", "head_dropout": "dropout", "head_activation": "activation"}
"""Each of these settings of ours is None where it equals the one that it falls back to."""
_BIASES = ("attention_bias", "mlp_bias", "classifier_bias")
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def first_position(name: FamilyName, settings: Settings) -> int:
    """RoBERTa counts positions from after its padding id. Our table has only the rows from there on."""
    return settings.get("pad_token_id", 1) + 1 if name.endswith("roberta") else 0


def read_settings(name: FamilyName, settings: Settings, head: str = "segment") -> TransformerConfig:
    """Converts config.json's content. `head` says whose dropout is read: `segment` (texts), `token` or `span`."""
    family = FAMILIES[name]
    settings = settings | {key: settings[alias] for alias, key in family.aliases.items() if alias in settings}
    values = {ours: settings.get(theirs, default) for ours, (theirs, default) in family.settings.items()}
    values["max_length"] -= first_position(name, settings)
    values.setdefault("head_activation", family.head_activation)
    if head in family.head_dropouts:
        values["head_dropout"] = settings.get(*family.head_dropouts[head])
    require(values.get("token_types", 1), "type_vocab_size must be 1 or more")

    if name == "electra" and values["embedding_width"] == values["width"]:
        values["embedding_width"] = None
    elif name == "gpt2":
        values["feed_forward"] = values["feed_forward"] or 4 * values["width"]
    elif name == "modernbert":
        values |= _read_modernbert(settings, values)
    elif name == "t5":
        values |= _read_t5(settings, values)

    for ours in ("activation", "head_activation"):
        if ours in family.settings:
            values[ours] = _our_activation(family.settings[ours][0], values[ours])
    for special, general in _FALLS_BACK_TO.items():
        if values.get(special) == values[general]:
            values[special] = None
    return TransformerConfig(**values, **family.fixed, family=name)


def write_settings(name: FamilyName, config: TransformerConfig, pad: int = 0) -> Settings:
    """Gives config.json's content for a model of this family, whose padding token has the id `pad`."""
    family = FAMILIES[name]
    values: Settings = asdict(config) | {
        "activation": _THEIR_ACTIVATIONS[config.activation],
        "head_activation": _THEIR_ACTIVATIONS[config.head_activation or config.activation],
        "head_size": config.head_dim,
        "embedding_width": config.embedding_dim,
        "embedding_dropout": config.embedding_dropout_rate,
        "max_length": config.max_length + first_position(name, {"pad_token_id": pad}),
    }
    settings = {theirs: values[ours] for ours, (theirs, _) in family.settings.items()}
    settings |= {key: config.head_dropout_rate for key, _ in family.head_dropouts.values()}
    if name == "modernbert":
        settings |= dict.fromkeys(_BIASES, config.bias) | {
            "decoder_bias": True,
            "local_attention": 2 * (config.local_window or config.max_length),
            "global_attn_every_n_layers": config.global_every if config.local_window else 1,
            "global_rope_theta": config.rotary_base,
            "local_rope_theta": config.local_rotary_base,
        }
    elif name == "t5":
        kind = "gated-" * config.gated + values["activation"]
        settings |= {"feed_forward_proj": kind.replace("gated-gelu_new", "gated-gelu"), "decoder_start_token_id": pad}
    return {"model_type": name, **settings, **family.plain, "pad_token_id": pad}


def fits_masked_lm(name: FamilyName, config: TransformerConfig) -> bool:
    """Whether the family's masked-LM head has the activation that this model's has."""
    theirs = read_settings(name, write_settings(name, config))
    return (theirs.head_activation or theirs.activation) == (config.head_activation or config.activation)


def misfits(name: FamilyName, config: TransformerConfig) -> list[str]:
    """The settings that would come back changed, were the config written as this family."""
    try:
        ours, theirs = _essence(config), _essence(read_settings(name, write_settings(name, config)))
    except UserError as error:
        return [str(error)]
    return [f"`model.{key}={value}`" for key, value in ours.items() if theirs.get(key, value) != value]


def family_of(config: TransformerConfig) -> FamilyName | None:
    """The one that it names, else the first that can express it."""
    return config.family or next((name for name in FAMILIES if not misfits(name, config)), None)


def _essence(c: TransformerConfig) -> Settings:
    """The settings that change what a trained model computes."""
    local = any(map(c.is_local, range(c.layers)))
    unused = {"dropout", "attention_dropout", "init_std", "local_start", "vector_start", "family"}
    unused |= {"embedding_dropout", "head_dropout", "head_activation"}
    unused |= set() if c.positions == "rotary" else {"rotary_base", "local_rotary_base"}
    unused |= set() if c.positions == "relative" else {"relative_buckets", "relative_distance"}
    unused |= set() if local else {"global_every", "local_rotary_base"}
    same = replace(c, head_size=c.head_dim, local_window=c.local_window * local)
    return {key: value for key, value in asdict(same).items() if key not in unused}


def _our_activation(key: str, name: str) -> str:
    require(
        name in _OUR_ACTIVATIONS, f"the activation {name!r:.80} in {key} is not one of {', '.join(_OUR_ACTIVATIONS)}"
    )
    return _OUR_ACTIVATIONS[name]


def _read_t5(settings: Settings, values: Settings) -> Settings:
    """transformers derives three settings from others, but takes them from the file where that states them."""
    kind = settings.get("feed_forward_proj", "relu")
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    key = "dense_act_fn" if "dense_act_fn" in settings else "feed_forward_proj"
    return {
        "activation": _our_activation(key, settings.get("dense_act_fn", activation)),
        "gated": settings.get("is_gated_act", kind.startswith("gated-")),
        "tied": settings.get("scale_decoder_outputs", values["tied"] is not False),
        "decoder_layers": values["layers"] if values["decoder_layers"] is None else values["decoder_layers"],
    }


def _read_modernbert(settings: Settings, values: Settings) -> Settings:
    for key in _BIASES:
        require(settings.get(key, False) == values["bias"], f"{key} differs from norm_bias, which is not supported")
    every = settings.get("global_attn_every_n_layers", 3)
    if kinds := settings.get("layer_types"):
        every = [*kinds[1:], _GLOBAL].index(_GLOBAL) + 1
        regular = [_LOCAL if layer % every else _GLOBAL for layer in range(values["layers"])]
        require(kinds == regular, "its layer_types are not num_hidden_layers long, or have no regular period")
    window = settings.get("local_attention", 128) // 2
    require(window > 0, "local_attention must be 2 or more")
    base = _rotary_base(settings, _GLOBAL, settings.get("global_rope_theta", 160_000.0))
    return {
        "local_window": window,
        "global_every": every,
        "rotary_base": base,
        "local_rotary_base": _rotary_base(settings, _LOCAL, settings.get("local_rope_theta", 10_000.0)) or base,
    }


def _rotary_base(settings: Settings, kind: str, default: float) -> float:
    stated = (settings.get("rope_parameters") or {}).get(kind) or {}
    rope: Settings = {"rope_type": "default", "rope_theta": default, **stated}
    base = rope.pop("rope_theta")
    require(rope == {"rope_type": "default"}, "its rope_parameters scale the rotary positions, which is not supported")
    return base
