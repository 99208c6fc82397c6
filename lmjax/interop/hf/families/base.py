"""The base class of model families.

lmjax has one transformer, which `TransformerConfig` configures. A family says how one `model_type` of transformers
maps onto it. Import and export both read the family's tables. What a table cannot say goes in an overridden method.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.arrays import Params
from lmjax.interop.hf.activations import activation_from_hf, activation_to_hf
from lmjax.interop.hf.architectures import HeadType, HfConfig
from lmjax.interop.hf.tensor_layout import TensorLayout, Tensors
from lmjax.models.encoder_config import Pooling
from lmjax.models.transformer_config import Activation, TransformerConfig
from lmjax.tokenizers.published import ModelTokenizer
from lmjax.tokenizers.tokenizer import Tokenizer

_TORCH_LEAF_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias"}


class ConfigKey(NamedTuple):
    """A key of config.json, and the value that transformers assumes where the file lacks it."""

    name: str
    default: Any


class Fused(NamedTuple):
    """One of several equal parts of a layer's outputs, such as the keys in a joint query-key-value projection."""

    name: str
    part: int
    num_parts: int


class HfClass(NamedTuple):
    """One of a family's classes in transformers, as export writes it."""

    suffix: str
    """The end of the class's name, such as "ForMaskedLM"."""
    parts: tuple[str, ...] = ()
    """The top-level keys of lmjax's weights that the class holds besides "encoder"."""
    has_prefix: bool = True
    """Whether the class puts `base_model_prefix` before the names of the base model's tensors."""
    generates: bool = False
    """Whether the class generates text, and so gets a generation_config.json."""


class Family:
    """All that is particular to one `model_type` of transformers."""

    # Names

    model_type: str
    """The `model_type` in config.json, which is also the value of `TransformerConfig.family`."""
    class_prefix: str
    """The start of the names of its classes: "Bert" for BertForMaskedLM."""
    base_model_prefix: str
    """The attribute of that name in transformers: "bert" for the tensor bert.embeddings.LayerNorm.weight."""

    # config.json. A key that no table lists is refused on import, since it might change the model's outputs.

    config_keys: Mapping[str, ConfigKey]
    """Maps a field of `TransformerConfig` to the key that holds it."""
    default_vocab_size: int
    """The `vocab_size` that transformers assumes where the file states none."""
    fixed_fields: Mapping[str, Any] = {}
    """The fields of `TransformerConfig` that have no key, where they differ from that class's defaults."""
    fixed_keys: Mapping[str, Any] = {}
    """The keys that lmjax supports at one value only. Import refuses any other value, and export writes this one."""
    key_aliases: Mapping[str, str] = {}
    """The config class's `attribute_map`, from another name of a key to its own."""
    head_dropout_keys: Mapping[HeadType, ConfigKey] = {}
    """The key of the dropout before each type of head. A head without one uses the blocks' dropout."""
    other_keys: tuple[str, ...] = ()
    """Further keys to accept, such as those that the family's methods read."""
    allows_no_token_types: bool = False
    """Whether the key for `token_types` may be 0. Most of transformers' classes would then fail."""

    # Tensors. The tables map a path in lmjax's weights to a name in model.safetensors. A path may name a layer, whose
    # kernel, scale and bias are then found by PyTorch's names, or a single parameter. "{n}" is a block's number.

    base_model_names: Mapping[str, str | Fused]
    """The names within the base model, without `base_model_prefix`."""
    head_names: Mapping[str, str]
    """The names outside the base model, except that of a task head's last layer."""
    classifier_names: Mapping[HeadType, str]
    """The name of the last layer of each supported type of task head."""
    embedding_aliases: tuple[str, ...] = ()
    """Other names under which a file may hold the token embeddings."""

    # Heads

    pretrained_classes: tuple[HfClass, ...] = (HfClass("ForMaskedLM", ("masked_lm",)),)
    """A model without a task head is exported as the first of these whose parts it has, or else as the base model."""
    masked_lm_activation: Activation | None = None
    """The activation in the masked-LM head, if transformers fixes one whatever the blocks use."""
    default_pooling: Pooling
    """How the sequence classifier turns a text's tokens into one vector. Fine-tuning uses this by default."""
    other_poolings: tuple[Pooling, ...] = ()
    """The poolings that config.json can choose in place of the default."""
    has_head_transform: bool = False
    """Whether a dense layer, an activation and a norm come before every task head. Their weights are "neck"."""
    supports_multiple_choice: bool = False
    """Whether the head for multiple choice is the sequence classifier with one output, and so can be imported."""

    # Tokenizer, fine-tuning and adapters

    tokenizer_class: str | None = None
    """The class that AutoTokenizer uses where no file names one, out of `CLASSES` in tokenizers/tokenizer_classes.py.

    None means that tokenizer.json is taken as it is.
    """
    ignores_stated_tokenizer_class: bool = False
    """Whether AutoTokenizer takes tokenizer.json as it is even where a file names a class."""
    learning_rate_scale: float = 1.0
    """The factor on the default learning rate of fine-tuning, for a family whose weights are unusually large."""
    supports_embedding_adapters: bool = True
    """Whether a LoRA adapter of the token embeddings can be merged."""

    @property
    def embeddings_name(self) -> str:
        """The name of the token embeddings."""
        return str(self.base_model_names["encoder/embeddings/tokens"])

    @property
    def output_weight_name(self) -> str:
        """The name of the matrix that scores the vocabulary. Files leave it out where it is tied to the embeddings."""
        return self.head_names.get("masked_lm/table") or f"{self.head_names['output']}.weight"

    @property
    def output_bias_name(self) -> str:
        """The name of the bias beside the matrix that scores the vocabulary."""
        return self.output_weight_name.removesuffix("weight") + "bias"

    def read_config(self, hf_config: HfConfig) -> dict[str, Any]:
        """Returns the fields of `TransformerConfig` that config.json gives."""
        fields = {field: hf_config.get(key.name, key.default) for field, key in self.config_keys.items()}
        for field in ("activation", "head_activation"):
            if field in fields:
                fields[field] = activation_from_hf(fields[field], self.config_keys[field].name)
        fields.setdefault("head_activation", self.masked_lm_activation)
        return fields

    def write_config(self, config: TransformerConfig, pad_token_id: int) -> HfConfig:
        """Returns the content of config.json from which `read_config` gives the config back."""
        fields = asdict(config) | {
            "activation": activation_to_hf(config.activation),
            "head_activation": activation_to_hf(config.head_activation or config.activation),
            "head_size": config.head_dim,
            "key_value_heads": config.num_key_value_heads,
            "embedding_width": config.embedding_dim,
            "embedding_dropout": config.embedding_dropout_rate,
        }
        hf_config: HfConfig = {"model_type": self.model_type}
        hf_config |= {key.name: fields[field] for field, key in self.config_keys.items()}
        hf_config |= {key.name: config.head_dropout_rate for key in self.head_dropout_keys.values()}
        return {**hf_config, **self.fixed_keys, "pad_token_id": pad_token_id}

    def required_values(self, hf_config: HfConfig) -> HfConfig:
        """Returns the keys that config.json may state only with the given values."""
        return {"is_decoder": False, "is_encoder_decoder": False, "is_causal": False, **self.fixed_keys}

    def read_pooling(self, hf_config: HfConfig, path: Path) -> Pooling:
        """Returns the pooling of an imported sequence classifier. `path` is that of config.json."""
        return self.default_pooling

    def tensor_layout(self, param_path: str, config: TransformerConfig, hf_config: HfConfig) -> TensorLayout | None:
        """Returns how a parameter, such as "encoder/layer_3/query/kernel", is stored. None means that it is not."""
        names: dict[str, str | Fused] = {**self.base_model_names, **self.head_names}
        names.update(self.classifier_names.items())
        pattern = re.sub(r"\d+", "{n}", param_path)
        layer, _, leaf = pattern.rpartition("/")
        if layer in names:
            key = layer
            suffix = f".{_TORCH_LEAF_NAMES[leaf]}"
        elif pattern in names:
            key = pattern
            suffix = ""
        else:
            return None

        entry = names[key]
        if isinstance(entry, str):
            entry = Fused(entry, part=0, num_parts=1)
        block_number = "".join(re.findall(r"\d+", param_path))
        name = entry.name.format(n=block_number) + suffix
        return TensorLayout(
            name,
            in_base_model=key in self.base_model_names,
            transposed=leaf == "kernel" and not self.is_conv1d(name),
            part=entry.part,
            num_parts=entry.num_parts,
        )

    def is_conv1d(self, name: str) -> bool:
        """Returns whether the named layer is transformers' Conv1D, whose weight is `[in, out]` like a Flax kernel."""
        return False

    def prepare_import(self, config: TransformerConfig, hf_config: HfConfig, tensors: Tensors) -> TransformerConfig:
        """Returns the config with what only the tensors show. It may add tensors that the files leave out."""
        return config

    def check_tokenizer(self, loaded: ModelTokenizer, hf_config: HfConfig, path: Path) -> None:
        """Raises a `UserError` if transformers would give the model inputs that lmjax cannot reproduce."""

    def prepare_export(
        self, hf_config: HfConfig, params: Params, tokenizer: Tokenizer, pooling: Pooling | None
    ) -> None:
        """Changes config.json's content, or the parameters by their paths, just before they are written.

        `pooling` is None unless the model is a sequence classifier.
        """


def block_names(stack: str, hf_block: str, **layers: str | Fused) -> dict[str, str | Fused]:
    """Returns the entries of `base_model_names` for the blocks of the stack "encoder" or "decoder".

    `hf_block` is a block's name in transformers. Each keyword maps a layer of lmjax's block to its name in that one.
    """
    names: dict[str, str | Fused] = {}
    for layer, entry in layers.items():
        path = f"{stack}/layer_{{n}}/{layer}"
        if isinstance(entry, Fused):
            names[path] = entry._replace(name=f"{hf_block}.{entry.name}")
        else:
            names[path] = f"{hf_block}.{entry}"
    return names
