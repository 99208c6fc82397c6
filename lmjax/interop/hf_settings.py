"""From Hugging Face's config.json to a `TransformerConfig` and back, with what the families' tables cannot say."""

from dataclasses import asdict, replace
from typing import Any

from lmjax.errors import UserError, require
from lmjax.interop.families import FAMILIES
from lmjax.models.transformer_config import FamilyName, TransformerConfig

Settings = dict[str, Any]

_THEIR_ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_new", "relu": "relu", "silu": "silu"}
_OUR_ACTIVATIONS = {theirs: ours for ours, theirs in _THEIR_ACTIVATIONS.items()}
_OUR_ACTIVATIONS |= {"gelu_pytorch_tanh": "gelu_tanh", "swish": "silu"}
_BIASES = ("attention_bias", "mlp_bias", "classifier_bias")
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def first_position(name: FamilyName, settings: Settings) -> int:
    """RoBERTa counts positions from after its padding id. Our table has only the rows from there on."""
    return settings.get("pad_token_id", 1) + 1 if name.endswith("roberta") else 0


def read_settings(name: FamilyName, settings: Settings) -> TransformerConfig:
    family = FAMILIES[name]
    for key, plain in family.plain.items():
        require(settings.get(key, plain) == plain, f"{key}={settings.get(key)!r} is not supported")
    values = {ours: settings.get(theirs, default) for ours, (theirs, default) in family.settings.items()}
    values["max_length"] -= first_position(name, settings)
    if name == "electra" and values["embedding_width"] == values["width"]:
        values["embedding_width"] = None
    elif name == "gpt2":
        values["feed_forward"] = values["feed_forward"] or 4 * values["width"]
    elif name == "modernbert":
        values |= _read_modernbert(settings, values)
    elif name == "t5":
        kind = settings.get("feed_forward_proj", "relu")
        values["activation"] = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        values["gated"], values["tied"] = (
            kind.startswith("gated-"),
            settings.get("scale_decoder_outputs", values["tied"]),
        )
        values["decoder_layers"] = values["layers"] if values["decoder_layers"] is None else values["decoder_layers"]
    activation = values.pop("activation")
    require(
        activation in _OUR_ACTIVATIONS, f"the activation {activation!r} is not one of {', '.join(_OUR_ACTIVATIONS)}"
    )
    require(values.get("token_types", 1), "it needs a token type")
    return TransformerConfig(**values, **family.fixed, activation=_OUR_ACTIVATIONS[activation], family=name)  # type: ignore[arg-type]


def write_settings(name: FamilyName, c: TransformerConfig, pad: int = 0) -> Settings:
    family, activation = FAMILIES[name], _THEIR_ACTIVATIONS[c.activation]
    values: Settings = asdict(c) | {"activation": activation, "head_size": c.size, "embedding_width": c.table_width}
    values["max_length"] += first_position(name, {"pad_token_id": pad})
    settings = {theirs: values[ours] for ours, (theirs, _) in family.settings.items()}
    if name == "gpt2":
        settings["embd_pdrop"] = c.dropout
    elif name == "modernbert":
        settings |= dict.fromkeys(_BIASES, c.bias) | {
            "classifier_activation": activation,
            "embedding_dropout": c.dropout,
            "local_attention": 2 * (c.local_window or c.max_length),
            "global_attn_every_n_layers": c.global_every if c.local_window else 1,
            "global_rope_theta": c.rotary_base,
            "local_rope_theta": c.local_rotary_base,
        }
    elif name == "t5":
        kind = "gated-" * c.gated + activation
        settings |= {"feed_forward_proj": kind.replace("gated-gelu_new", "gated-gelu"), "decoder_start_token_id": pad}
    return {"model_type": name, **settings, **family.plain, "pad_token_id": pad}


def misfits(name: FamilyName, config: TransformerConfig) -> list[str]:
    """The settings that would come back changed, were the config written as this family."""
    try:
        ours, theirs = _essence(config), _essence(read_settings(name, write_settings(name, config)))
    except UserError as error:
        return [str(error)]
    return [f"--model.{key}={value}" for key, value in ours.items() if theirs.get(key, value) != value]


def family_of(config: TransformerConfig) -> FamilyName | None:
    """The one that it names, else the first that can express it."""
    return config.family or next((name for name in FAMILIES if not misfits(name, config)), None)


def _essence(c: TransformerConfig) -> Settings:
    """The settings that change what a trained model computes."""
    local = any(map(c.is_local, range(c.layers)))
    unused = {"dropout", "attention_dropout", "init_std", "local_start", "vector_start", "family"}
    unused |= set() if c.positions == "rotary" else {"rotary_base", "local_rotary_base"}
    unused |= set() if c.positions == "relative" else {"relative_buckets", "relative_distance"}
    unused |= set() if local else {"global_every", "local_rotary_base"}
    same = replace(c, head_size=c.size, local_window=c.local_window * local)
    return {key: value for key, value in asdict(same).items() if key not in unused}


def _read_modernbert(settings: Settings, values: Settings) -> Settings:
    same = dict.fromkeys(_BIASES, (False, "bias")) | {"classifier_activation": ("gelu", "activation")}
    for key, (default, ours) in same.items():
        require(settings.get(key, default) == values[ours], f"{key} differs from the rest of the model")
    every, layers = settings.get("global_attn_every_n_layers", 3), range(values["layers"])
    if kinds := settings.get("layer_types"):
        every = [*kinds[1:], _GLOBAL].index(_GLOBAL) + 1
        require(kinds == [_LOCAL if n % every else _GLOBAL for n in layers], "its layer_types have no regular period")
    ropes = {kind: (settings.get("rope_parameters") or {}).get(kind) or {} for kind in (_GLOBAL, _LOCAL)}
    unscaled = not settings.get("rope_scaling") and all(
        x.get("rope_type", "default") == "default" for x in ropes.values()
    )
    require(unscaled, "scaled rotary positions are not supported")
    base = ropes[_GLOBAL].get("rope_theta", settings.get("global_rope_theta", 160_000.0))
    return {
        "local_window": settings.get("local_attention", 128) // 2,
        "global_every": every,
        "rotary_base": base,
        "local_rotary_base": ropes[_LOCAL].get("rope_theta", settings.get("local_rope_theta", 10_000.0)) or base,
    }
