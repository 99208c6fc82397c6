"""Merging a PEFT LoRA adapter into the tensors of its base model."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.common.errors import UserError, require
from lmjax.config.validation import check_type, refuse_other_settings
from lmjax.interop.hf.architectures import HfConfig, head_type_of
from lmjax.interop.hf.config import ConfigFile, parse_config
from lmjax.interop.hf.families.base import Family
from lmjax.interop.hf.hub import locate_model
from lmjax.interop.hf.tensor_layout import Tensors
from lmjax.interop.hf.weights import canonical_name, read_safetensors, weight_files
from lmjax.io.model_files import read_json

AdapterConfig = dict[str, Any]
"""The content of adapter_config.json."""

_CONFIG_FILE = "adapter_config.json"
_WEIGHTS_FILE = "adapter_model.safetensors"

_READ_BY_LMJAX = """
    base_model_name_or_path revision task_type auto_mapping lora_alpha alpha_pattern use_rslora init_lora_weights
"""
_SHOWN_BY_THE_WEIGHTS = """
    r rank_pattern target_modules exclude_modules layers_to_transform layers_pattern modules_to_save bias lora_bias
    fan_in_fan_out
"""
_HARMLESS = """
    peft_version inference_mode lora_dropout merge_weights megatron_core qalora_group_size runtime_config eva_config
"""
_REQUIRED_VALUES = {"peft_type": "LORA", "use_dora": False, "use_qalora": False, "ensure_weight_tying": False}
_INITS_THAT_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")
"""The other values of `init_lora_weights` change the base's weights too."""
_TASK_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "CAUSAL_LM": "LMHeadModel",
    "SEQ_2_SEQ_LM": "ForConditionalGeneration",
    "FEATURE_EXTRACTION": "Model",
}
_NOT_A_BASE_TENSOR = re.compile(r"\.(lora_|modules_to_save\.|original_module\.)")
_LORA_A = re.compile(r"(?P<module>.+)\.(lora_A\.weight|(?P<embedding>lora_embedding_A))")


def is_adapter(folder: Path) -> bool:
    """Returns whether the folder holds a PEFT adapter."""
    return (folder / _CONFIG_FILE).exists()


def read_adapter(folder: Path) -> AdapterConfig:
    """Reads adapter_config.json. Any kind of adapter but plain LoRA is refused."""
    path = folder / _CONFIG_FILE
    adapter = read_json(path)
    peft_type = adapter.get("peft_type")
    require(peft_type == "LORA", f"{path}: peft_type={peft_type!r:.80} is not supported. Only LoRA adapters are.")
    known_keys = (_READ_BY_LMJAX + _SHOWN_BY_THE_WEIGHTS + _HARMLESS).split()
    refuse_other_settings(adapter, known_keys, _REQUIRED_VALUES, path)
    init = adapter.get("init_lora_weights", True)
    require(
        init in _INITS_THAT_KEEP_THE_BASE,
        f"{path}: init_lora_weights={init!r:.80} changes the base, and is not supported.",
    )
    task_type = adapter.get("task_type")
    require(task_type in (None, *_TASK_CLASSES), f"{path}: task_type={task_type!r:.80} is not supported.")
    for key in ("alpha_pattern", "auto_mapping"):
        require(isinstance(adapter.get(key) or {}, dict), f"{path}: {key} is not a JSON object.")
    return adapter


def find_base(folder: Path, adapter: AdapterConfig) -> Path:
    """Finds the folder of the model that was adapted, and downloads it if need be. It may be the adapter's own."""
    if (folder / "config.json").exists() and weight_files(folder):
        return folder
    name = adapter.get("base_model_name_or_path") or ""
    check_type("base_model_name_or_path", name, str, folder / _CONFIG_FILE)
    if adapter.get("revision") and not Path(name).exists():
        name = f"{name}@{adapter['revision']}"
    try:
        base = locate_model(name, "base_model_name_or_path")
    except UserError as error:
        raise UserError(f"{folder / _CONFIG_FILE}: {error}") from None
    require(
        (base / "config.json").exists(), f"{folder / _CONFIG_FILE}: base_model_name_or_path={name} has no config.json."
    )
    return base


def merge_adapter(folder: Path, adapter: AdapterConfig, family: Family, tensors: Tensors) -> None:
    """Changes the base's tensors: it replaces those that the adapter holds whole, and adds its low-rank products."""
    file = folder / _WEIGHTS_FILE
    require(file.exists(), f"{folder} has no {_WEIGHTS_FILE}. Pickled weights are not read: save it as safetensors.")
    adapter_tensors = {
        name.removeprefix("base_model.model."): tensor for name, tensor in read_safetensors([file]).items()
    }
    if family.embeddings_name in tensors:  # An adapter changes one of two tied tables without the other.
        tensors.setdefault(family.output_weight_name, tensors[family.embeddings_name])
    for name, tensor in adapter_tensors.items():
        if not _NOT_A_BASE_TENSOR.search(name):
            tensors[canonical_name(name.replace(".base_layer.", "."), family)] = tensor

    merged_names = set()
    for name_a in adapter_tensors:
        match = _LORA_A.fullmatch(name_a)
        if not match:
            continue
        module = match["module"]
        is_embedding = bool(match["embedding"])
        name_b = name_a.replace(".lora_A.", ".lora_B.").replace("embedding_A", "embedding_B")
        name_bias = f"{module}.lora_B.bias"
        target = canonical_name(module, family)
        can_merge = f"{target}.weight" in tensors and name_b in adapter_tensors
        if is_embedding and not family.supports_embedding_adapters:
            can_merge = False
        require(can_merge, f"{file} adapts {module}, which lmjax cannot merge into this base.")
        try:
            lora_a = adapter_tensors[name_a].astype(np.float32)
            lora_b = adapter_tensors[name_b].astype(np.float32)
            scale = _scale(adapter, module, rank=len(lora_a))
            delta = (lora_b @ lora_a) * scale
            if is_embedding or family.is_conv1d(target):
                delta = delta.T
            _add(tensors, f"{target}.weight", delta)
            if name_bias in adapter_tensors:
                _add(tensors, f"{target}.bias", adapter_tensors[name_bias].astype(np.float32) * scale)
        except (ArithmeticError, KeyError, TypeError, ValueError, re.error) as error:
            raise UserError(f"{file}: the adapter of {module} does not fit its settings or base ({error}).") from None
        merged_names |= {name_a, name_b, name_bias}
    for name in adapter_tensors.keys() - merged_names:
        require(".lora_" not in name, f"{file} holds the tensor {name}, which no plain LoRA adapter has.")


def adapt_config(base: ConfigFile, adapter: AdapterConfig, tensors: Tensors, path: Path) -> ConfigFile:
    """Returns the config of the merged model, whose head and vocabulary may differ from the base's."""
    family = base.family
    hf_config = _with_adapter_architecture(family, base.hf_config, adapter)
    head_type = head_type_of(hf_config)
    if head_type and head_type in family.classifier_names:
        weight = tensors.get(f"{family.classifier_names[head_type]}.weight")
        labels = hf_config.get("id2label")
        if weight is not None and isinstance(labels, dict) and len(labels) != len(weight):
            hf_config = hf_config | {"id2label": None, "problem_type": None}  # They describe the base's head.
    vocab_size = base.vocab_size
    if family.embeddings_name in tensors:
        vocab_size = len(tensors[family.embeddings_name])
    return ConfigFile(hf_config, family, parse_config(family, hf_config, path), vocab_size)


def _with_adapter_architecture(family: Family, hf_config: HfConfig, adapter: AdapterConfig) -> HfConfig:
    """Names the class that the adapter was trained in, if its type of head is not the base's."""
    architecture = (adapter.get("auto_mapping") or {}).get("base_model_class")
    if adapter.get("task_type"):
        architecture = family.class_prefix + _TASK_CLASSES[adapter["task_type"]]
    adapted = hf_config | {"architectures": [architecture]}
    if architecture and head_type_of(adapted) != head_type_of(hf_config):
        return adapted
    return hf_config


def _scale(adapter: AdapterConfig, module: str, rank: int) -> np.float32:
    """Returns the factor on a module's low-rank product."""
    alpha = adapter.get("lora_alpha", 8)
    for pattern, pattern_alpha in (adapter.get("alpha_pattern") or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", module):  # A pattern matches the end of a module's name.
            alpha = pattern_alpha
            break
    if adapter.get("use_rslora"):
        return np.float32(alpha / rank**0.5)
    return np.float32(alpha / rank)


def _add(tensors: Tensors, name: str, delta: np.ndarray) -> None:
    if tensors[name].shape != delta.shape:
        raise ValueError(f"its shape is {delta.shape}, and the base's {tensors[name].shape}")
    tensors[name] = tensors[name].astype(np.float32) + delta
