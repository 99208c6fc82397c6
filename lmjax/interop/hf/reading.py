"""Reading a Hugging Face folder: its config, its tokenizer and its weights, or an adapter with those of its base."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.arrays import MIN_ROW_LENGTH, Params
from lmjax.common.errors import UserError, require
from lmjax.interop.checks import check_setting, check_settings
from lmjax.interop.hf import peft_adapters
from lmjax.interop.hf.config import Settings, first_position, read_settings
from lmjax.interop.hf.families import FAMILIES
from lmjax.interop.hf.generation_config import read_generation
from lmjax.interop.hf.heads import TaskHead, head_layer, read_head
from lmjax.interop.hf.known_keys import check_config_keys
from lmjax.interop.hf.weights import Tensors, convert_weights, fit_to_tensors, read_tensors
from lmjax.io import limits
from lmjax.io.model_files import read_json
from lmjax.models.transformer_config import FamilyName, TransformerConfig
from lmjax.tokenizers.loading import load_model_tokenizer
from lmjax.tokenizers.published import ModelTokenizer, has_vocabulary
from lmjax.tokenizers.tokenizer import Tokenizer


class Checkpoint(NamedTuple):
    config: TransformerConfig
    vocab_size: int
    weights: Params
    tokenizer: Tokenizer
    head: TaskHead | None


def holds_model(folder: Path) -> bool:
    """Whether the folder is a transformers model or a PEFT adapter."""
    return (folder / "config.json").exists() or (folder / peft_adapters.CONFIG_FILE).exists()


def config_file(folder: Path) -> Path:
    """Finds the config.json that describes a folder's model. For an adapter that has none, it is the base's."""
    if (folder / "config.json").exists() or not (folder / peft_adapters.CONFIG_FILE).exists():
        return folder / "config.json"
    return peft_adapters.find_base(folder, peft_adapters.read_adapter(folder)) / "config.json"


def read_config(path: Path) -> tuple[Settings, TransformerConfig, int]:
    """config.json's content, the shape that it gives, and the vocabulary's size."""
    settings = read_json(path)
    name: Any = str(settings.get("model_type", "bert" if "num_hidden_layers" in settings else None))
    require(name in FAMILIES, f"{path}: the model_type {name!r} is not supported. Supported: {', '.join(FAMILIES)}.")
    settings["model_type"] = name
    check_config_keys(name, settings, path)
    vocab_size = settings.get("vocab_size", FAMILIES[name].vocab_size)
    check_setting("vocab_size", vocab_size, int, path)
    require(vocab_size > 0, f"{path}: vocab_size cannot be {vocab_size}.")
    return settings, _transformer_config(settings, path), vocab_size


def check_small_files(folder: Path) -> None:
    """Refuses a model, before its weights are downloaded, for whatever its other files show."""
    if (folder / peft_adapters.CONFIG_FILE).exists():
        peft_adapters.read_adapter(folder)
        return
    settings, config, vocab_size = read_config(folder / "config.json")
    head = read_head(settings["model_type"], settings, {}, folder / "config.json")
    tokenizer = load_model_tokenizer(folder, settings).tokenizer
    if config.is_generative and not head:
        read_generation(folder, settings, vocab_size, tokenizer)


def import_model(folder: Path) -> Checkpoint:
    """Reads a folder's model, with whichever heads its files hold. An adapter is merged into its base."""
    adapter = None
    base = folder
    if (folder / peft_adapters.CONFIG_FILE).exists():
        adapter = peft_adapters.read_adapter(folder)
        base = peft_adapters.find_base(folder, adapter)
    path = config_file(folder)
    settings, config, vocab_size = read_config(path)
    name: FamilyName = settings["model_type"]
    tensors = read_tensors(base, FAMILIES[name])
    if adapter:
        settings = _apply_adapter(folder, adapter, settings, tensors)
        config = _transformer_config(settings, path)
        vocab_size = len(tensors.get(FAMILIES[name].embeddings, range(vocab_size)))  # An adapter may add tokens.

    config = fit_to_tensors(name, config, tensors)
    head = read_head(name, settings, tensors, path)
    weights = convert_weights(name, config, vocab_size, settings, tensors, head, folder)
    found = load_model_tokenizer(folder if has_vocabulary(folder) else base, settings)
    _check_tokenizer(found, settings, head, path)
    tokenizer = found.tokenizer

    # A new head gets the token types of pretraining. A trained one gets them only if transformers passes them to it.
    sees_token_types = found.has_token_types and not (head and found.passes_token_types is False)
    if config.token_types > 1 and not sees_token_types:
        config = replace(config, token_types=1)
        embeddings = weights["encoder"]["embeddings"]
        embeddings["token_types"] = embeddings["token_types"][:1]
    if name == "t5" and tokenizer.model_max_length:  # Relative positions set no limit of their own.
        config = replace(config, max_length=max(config.max_length, tokenizer.model_max_length))
    if not MIN_ROW_LENGTH <= (tokenizer.model_max_length or 0) < config.max_length:
        tokenizer = tokenizer.with_settings(model_max_length=None)

    if head:
        head = head._replace(cut=tokenizer.model_max_length)
    else:  # GPT-2 joins a pair's texts with nothing, from which a new head could not learn where they part.
        tokenizer = tokenizer.with_template(tokenizer.template._replace(between=tokenizer.template.between or 1))
        if config.is_generative:
            generation = read_generation(base, settings, vocab_size, tokenizer)
            tokenizer = tokenizer.with_settings(generation=generation)
    return Checkpoint(config, vocab_size, weights, tokenizer, head)


def _transformer_config(settings: Settings, path: Path) -> TransformerConfig:
    name = settings["model_type"]
    key = FAMILIES[name].settings["layers"][0]
    if isinstance(settings.get(key), int):  # Checked first, since reading ModernBERT's config loops over the layers.
        limits.check("layers", settings[key], path, key)
    try:
        config = read_settings(name, settings, head_layer(settings) or "segment")
        require(first_position(name, settings) >= 0, "pad_token_id is negative")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} cannot be followed: {str(error).rstrip('.')}.") from None
    check_settings(config, path)
    return config


def _apply_adapter(folder: Path, adapter: Settings, settings: Settings, tensors: Tensors) -> Settings:
    """Merges the adapter into the tensors, and gives the config of the result."""
    name = settings["model_type"]
    peft_adapters.merge_adapter(folder, adapter, name, tensors)
    adapted = peft_adapters.adapted_settings(name, settings, adapter)
    last_layer = FAMILIES[name].heads.get(head_layer(adapted) or "")
    weight = tensors.get(f"{last_layer}.weight")
    labels = adapted.get("id2label")
    if weight is not None and isinstance(labels, dict) and len(labels) != len(weight):  # They name the base's outputs.
        return adapted | {"id2label": None, "problem_type": None}
    return adapted


def _check_tokenizer(found: ModelTokenizer, settings: Settings, head: TaskHead | None, path: Path) -> None:
    """Refuses a tokenizer with which transformers gives this model inputs that lmjax cannot."""
    name = settings["model_type"]
    tokenizer = found.tokenizer
    specials = tokenizer.specials
    if head and head.kind != "tags":
        require(found.fits_pairs, f"{path.parent}: the tokenizer's post_processor frames pairs in an unsupported way.")
    if name.endswith("roberta"):  # The token that pad_token_id names takes no position.
        pad = settings.get("pad_token_id", 1)
        (entry,) = tokenizer.pieces([max(pad, 0)])
        require(
            pad in (-1, specials.pad, specials.unk) or entry.startswith("[unused"),
            f"{path}: pad_token_id={pad} is the token {entry!r}, and not the tokenizer's padding.",
        )
    if name == "gpt2" and head:
        require(
            not found.passes_token_types,
            f"{path.parent}: token_type_ids in the tokenizer's model_input_names are not supported for GPT-2.",
        )
        require(
            not (head.pooling and tokenizer.template.closing and settings.get("pad_token_id") == specials.sep),
            f"{path}: pad_token_id is also the token that closes each text, which is not supported for GPT-2.",
        )
