"""Merging a PEFT LoRA adapter into the tensors of its base model."""

import re
from pathlib import Path

import numpy as np

from lmjax.common.errors import UserError, require
from lmjax.config.validation import refuse_other_settings
from lmjax.interop.checks import check_setting
from lmjax.interop.hf.config import Settings
from lmjax.interop.hf.families import FAMILIES
from lmjax.interop.hf.heads import head_layer
from lmjax.interop.hf.hub import locate_model
from lmjax.interop.hf.weights import Tensors, canonical_name, read_safetensors, weight_files
from lmjax.io.model_files import read_json
from lmjax.models.transformer_config import FamilyName

CONFIG_FILE = "adapter_config.json"
_WEIGHTS_FILE = "adapter_model.safetensors"

_FOLLOWED = """
    base_model_name_or_path revision task_type auto_mapping lora_alpha alpha_pattern use_rslora init_lora_weights
"""
_SHOWN_BY_THE_WEIGHTS = """
    r rank_pattern target_modules exclude_modules layers_to_transform layers_pattern modules_to_save bias lora_bias
    fan_in_fan_out
"""
_HARMLESS = """
    peft_version inference_mode lora_dropout merge_weights megatron_core qalora_group_size runtime_config eva_config
"""
_NEUTRAL = {"peft_type": "LORA", "use_dora": False, "use_qalora": False, "ensure_weight_tying": False}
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


def read_adapter(folder: Path) -> Settings:
    """Reads adapter_config.json. Any kind of adapter but plain LoRA is refused."""
    path = folder / CONFIG_FILE
    adapter = read_json(path)
    kind = adapter.get("peft_type")
    require(kind == "LORA", f"{path}: peft_type={kind!r:.80} is not supported. Only LoRA adapters are.")
    refuse_other_settings(adapter, (_FOLLOWED + _SHOWN_BY_THE_WEIGHTS + _HARMLESS).split(), _NEUTRAL, path)
    init = adapter.get("init_lora_weights", True)
    require(
        init in _INITS_THAT_KEEP_THE_BASE,
        f"{path}: init_lora_weights={init!r:.80} changes the base, and is not supported.",
    )
    task = adapter.get("task_type")
    require(task in (None, *_TASK_CLASSES), f"{path}: task_type={task!r:.80} is not supported.")
    for key in ("alpha_pattern", "auto_mapping"):
        require(isinstance(adapter.get(key) or {}, dict), f"{path}: {key} is not a JSON object.")
    return adapter


def find_base(folder: Path, adapter: Settings) -> Path:
    """Finds the folder of the model that was adapted, and downloads it if need be. It may be the adapter's own."""
    if (folder / "config.json").exists() and weight_files(folder):
        return folder
    flag = f"{folder / CONFIG_FILE}: base_model_name_or_path"
    name = adapter.get("base_model_name_or_path") or ""
    check_setting("base_model_name_or_path", name, str, folder / CONFIG_FILE)
    if adapter.get("revision") and not Path(name).exists():
        name = f"{name}@{adapter['revision']}"
    base = locate_model(name, flag)
    require((base / "config.json").exists(), f"{flag}={name} has no config.json.")
    return base


def adapted_settings(name: FamilyName, settings: Settings, adapter: Settings) -> Settings:
    """Gives the base's config, changed to name the class that the adapter was trained in."""
    architecture = (adapter.get("auto_mapping") or {}).get("base_model_class")
    if task := adapter.get("task_type"):
        architecture = FAMILIES[name].title + _TASK_CLASSES[task]
    if not architecture:
        return settings
    adapted = settings | {"architectures": [architecture]}
    return settings if head_layer(adapted) == head_layer(settings) else adapted


def merge_adapter(folder: Path, adapter: Settings, name: FamilyName, tensors: Tensors) -> None:
    """Changes the base's tensors: it replaces those that the adapter holds whole, and adds its low-rank products."""
    file = folder / _WEIGHTS_FILE
    require(file.exists(), f"{folder} has no {_WEIGHTS_FILE}. Pickled weights are not read: save it as safetensors.")
    family = FAMILIES[name]
    own = {key.removeprefix("base_model.model."): tensor for key, tensor in read_safetensors([file]).items()}
    if family.embeddings in tensors:  # An adapter changes one of two tied tables without the other.
        tensors.setdefault(family.output_table, tensors[family.embeddings])
    for key, tensor in own.items():
        if not _NOT_A_BASE_TENSOR.search(key):
            tensors[canonical_name(key.replace(".base_layer.", "."), family)] = tensor

    merged = set()
    for match in filter(None, map(_LORA_A.fullmatch, own)):
        module = match["module"]
        target = canonical_name(module, family)
        factors = [match[0], match[0].replace(".lora_A.", ".lora_B.").replace("embedding_A", "embedding_B")]
        # T5 has three embedding modules over one table, of which an adapter changes one.
        has_place = f"{target}.weight" in tensors and not (name == "t5" and match["embedding"])
        require(has_place and factors[1] in own, f"{file} adapts {module}, which lmjax cannot merge into this base.")
        is_transposed = bool(match["embedding"]) or (name == "gpt2" and target.startswith("h."))
        try:
            down, up = (own[key].astype(np.float32) for key in factors)
            scale = _scale(adapter, module, rank=len(down))
            change = (up @ down) * scale
            _add(tensors, f"{target}.weight", change.T if is_transposed else change)
            if (bias := f"{module}.lora_B.bias") in own:
                _add(tensors, f"{target}.bias", own[bias].astype(np.float32) * scale)
        except (ArithmeticError, KeyError, TypeError, ValueError, re.error) as error:
            raise UserError(f"{file}: the adapter of {module} does not fit its settings or base ({error}).") from None
        merged |= {*factors, bias}
    for key in own.keys() - merged:
        require(".lora_" not in key, f"{file} holds the tensor {key}, which no plain LoRA adapter has.")


def _scale(adapter: Settings, module: str, rank: int) -> np.float32:
    """Gives the factor on a module's low-rank product. `alpha_pattern`'s keys are regexes for the end of its name."""
    patterns = adapter.get("alpha_pattern") or {}
    matching = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    alpha = next(matching, adapter.get("lora_alpha", 8))
    return np.float32(alpha / (rank**0.5 if adapter.get("use_rslora") else rank))


def _add(tensors: Tensors, name: str, change: np.ndarray) -> None:
    if tensors[name].shape != change.shape:
        raise ValueError(f"its shape is {change.shape}, and the base's {tensors[name].shape}")
    tensors[name] = tensors[name].astype(np.float32) + change
