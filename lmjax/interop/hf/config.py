"""Converting config.json to a `TransformerConfig`, and finding the family that can express a config."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.interop.checks import check_setting, check_sizes
from lmjax.interop.hf.architectures import HfConfig, head_type_of
from lmjax.interop.hf.families import FAMILIES, get_family
from lmjax.interop.hf.families.base import Family
from lmjax.interop.hf.families.bert import Bert
from lmjax.interop.hf.known_keys import check_config_keys
from lmjax.io import limits
from lmjax.io.model_files import read_json
from lmjax.models.encoder_config import EncoderConfig
from lmjax.models.transformer_config import TransformerConfig

_FALLBACK_FIELDS = {
    "embedding_dropout": "dropout",
    "head_dropout": "dropout",
    "head_activation": "activation",
    "key_value_heads": "heads",
}
"""Each of these fields is None where it equals the field that it falls back to."""

_TRAINING_FIELDS = (
    "dropout",
    "attention_dropout",
    "embedding_dropout",
    "head_dropout",
    "init_std",
    "local_start",
    "match_start",
    "vector_start",
)
"""These fields affect only initialisation and training, and not a trained model's outputs."""


class ConfigFile(NamedTuple):
    """The content of a config.json, and what it means to lmjax."""

    hf_config: HfConfig
    family: Family
    config: TransformerConfig
    vocab_size: int


def read_config(path: Path) -> ConfigFile:
    """Reads a config.json. A model type, key or value that lmjax cannot follow is refused by name."""
    hf_config = read_json(path)
    if "num_hidden_layers" in hf_config:  # The files of the original BERT state no model type.
        hf_config.setdefault("model_type", Bert.model_type)
    model_type = str(hf_config.get("model_type"))
    require(
        model_type in FAMILIES,
        f"{path}: the model_type {model_type!r} is not supported. Supported: {', '.join(FAMILIES)}.",
    )
    family = FAMILIES[model_type]
    check_config_keys(family, hf_config, path)
    vocab_size = hf_config.get("vocab_size", family.default_vocab_size)
    check_setting("vocab_size", vocab_size, int, path)
    require(vocab_size > 0, f"{path}: vocab_size cannot be {vocab_size}.")
    return ConfigFile(hf_config, family, parse_config(family, hf_config, path), vocab_size)


def parse_config(family: Family, hf_config: HfConfig, path: Path) -> TransformerConfig:
    """Converts the content of the config.json at `path`, and checks the types and sizes of its values."""
    layers_key = family.config_keys["layers"].name
    if isinstance(hf_config.get(layers_key), int):  # This comes first, since a family may loop over the layers.
        limits.check("layers", hf_config[layers_key], path, layers_key)
    try:
        config = _convert(family, hf_config)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} cannot be followed: {str(error).rstrip('.')}.") from None
    check_sizes(config, path)
    return config


def family_of(config: EncoderConfig) -> Family | None:
    """Returns the family that the config names, or else the first that can express it. Only a transformer has one."""
    if not isinstance(config, TransformerConfig):
        return None
    if config.family:
        return get_family(config.family)
    for family in FAMILIES.values():
        if not unsupported_fields(family, config):
            return family
    return None


def unsupported_fields(family: Family, config: TransformerConfig) -> list[str]:
    """Lists the fields that a family cannot express, by writing the config and reading it back."""
    try:
        original = _fields_that_affect_outputs(config)
        restored = _fields_that_affect_outputs(_round_trip(family, config))
    except UserError as error:
        return [str(error)]
    return [f"`model.{field}={value}`" for field, value in original.items() if restored.get(field, value) != value]


def supports_masked_lm_head(family: Family, config: TransformerConfig) -> bool:
    """Returns whether the family's masked-LM head can have the activation that the config gives it."""
    restored = _round_trip(family, config)
    return (restored.head_activation or restored.activation) == (config.head_activation or config.activation)


def _round_trip(family: Family, config: TransformerConfig) -> TransformerConfig:
    return _convert(family, family.write_config(config, pad_token_id=0))


def _convert(family: Family, hf_config: HfConfig) -> TransformerConfig:
    aliased = {key: hf_config[alias] for alias, key in family.key_aliases.items() if alias in hf_config}
    hf_config = hf_config | aliased
    fields = family.read_config(hf_config)
    require(fields.get("token_types", 1) or family.allows_no_token_types, "type_vocab_size must be 1 or more")

    # The config has one dropout for heads. A model without a head gets the sequence classifier's.
    dropout_key = family.head_dropout_keys.get(head_type_of(hf_config) or "sequence_classification")
    if dropout_key:
        fields["head_dropout"] = hf_config.get(dropout_key.name, dropout_key.default)
    for field, fallback in _FALLBACK_FIELDS.items():
        if fields.get(field) == fields[fallback]:
            fields[field] = None
    return TransformerConfig(**fields, **family.fixed_fields, family=family.model_type)


def _fields_that_affect_outputs(config: TransformerConfig) -> dict[str, Any]:
    """Returns the fields that change what a trained encoder computes, in a form in which equal models compare equal."""
    config = replace(config, head_size=config.head_dim)
    if config.key_value_heads == config.heads:
        config = replace(config, key_value_heads=None)
    unused = {*_TRAINING_FIELDS, "family", "head_activation"}
    if config.positions != "rotary":
        unused |= {"rotary_base", "local_rotary_base"}
    if not (config.has_relative_bias or config.is_disentangled):
        unused |= {"relative_buckets", "relative_distance"}
    if not config.is_disentangled:
        unused |= {"distance_norm", "distance_projections"}
    if not any(config.is_local(layer) for layer in range(config.layers)):
        config = replace(config, local_window=0)
        unused |= {"global_every", "local_rotary_base"}
    return {field: value for field, value in asdict(config).items() if field not in unused}
