"""Reading a transformers folder: its config, its tokenizer and its weights, or an adapter with those of its base."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lmjax.common.arrays import MIN_ROW_LENGTH, Params
from lmjax.common.errors import require
from lmjax.interop.hf import peft_adapters
from lmjax.interop.hf.config import read_config
from lmjax.interop.hf.generation_config import read_generation
from lmjax.interop.hf.heads import TaskHead, read_head
from lmjax.interop.hf.pickled_weights import refuse_pickled_weights
from lmjax.interop.hf.tokenizer import read_model_tokenizer
from lmjax.interop.hf.weights import convert_weights, read_tensors, resolve_tied_tensors
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tokenizers.published import ModelTokenizer
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.vocabulary_source import has_vocabulary


class Checkpoint(NamedTuple):
    """All that a transformers folder holds, in lmjax's terms."""

    config: TransformerConfig
    vocab_size: int
    weights: Params
    tokenizer: Tokenizer
    head: TaskHead | None


def holds_model(folder: Path) -> bool:
    """Returns whether the folder is a transformers model or a PEFT adapter."""
    return (folder / "config.json").exists() or peft_adapters.is_adapter(folder)


def config_file(folder: Path) -> Path:
    """Finds the config.json that describes a folder's model. For an adapter that has none, it is the base's."""
    if (folder / "config.json").exists() or not peft_adapters.is_adapter(folder):
        return folder / "config.json"
    return peft_adapters.find_base(folder, peft_adapters.read_adapter(folder)) / "config.json"


def check_small_files(folder: Path) -> None:
    """Refuses a model, before its weights are downloaded, for whatever its other files show."""
    if peft_adapters.is_adapter(folder):
        peft_adapters.read_adapter(folder)
        return
    path = folder / "config.json"
    hf_config, family, config, vocab_size = read_config(path)
    head = read_head(family, hf_config, {}, path)
    tokenizer = read_model_tokenizer(folder, hf_config).tokenizer
    if config.is_generative and not head:
        read_generation(folder, hf_config, vocab_size, tokenizer)


def import_model(folder: Path) -> Checkpoint:
    """Reads a folder's model, with whichever heads its files hold. An adapter is merged into its base."""
    adapter = None
    base_folder = folder
    if peft_adapters.is_adapter(folder):
        adapter = peft_adapters.read_adapter(folder)
        base_folder = peft_adapters.find_base(folder, adapter)
        refuse_pickled_weights(base_folder)
    path = config_file(folder)
    model = read_config(path)
    tensors = read_tensors(base_folder, model.family)
    if adapter:
        peft_adapters.merge_adapter(folder, adapter, model.family, tensors)
        model = peft_adapters.adapt_config(model, adapter, tensors, path)
    hf_config, family, config, vocab_size = model

    config = family.prepare_import(config, hf_config, tensors)
    config = resolve_tied_tensors(family, config, tensors)
    head = read_head(family, hf_config, tensors, path)
    weights = convert_weights(model._replace(config=config), tensors, head, folder)

    loaded = read_model_tokenizer(folder if has_vocabulary(folder) else base_folder, hf_config)
    if head and head.kind != "token_classification":
        require(loaded.fits_pairs, f"{path.parent}: the tokenizer's post_processor frames pairs in an unsupported way.")
    family.check_tokenizer(loaded, hf_config, path)
    if config.token_types > 1 and not _gets_token_types(loaded, head):
        config = replace(config, token_types=1)
        embeddings = weights["encoder"]["embeddings"]
        embeddings["token_types"] = embeddings["token_types"][:1]
    config, tokenizer = _reconcile_max_lengths(config, loaded.tokenizer)

    if head:
        head = head._replace(max_length=tokenizer.model_max_length)
    else:
        tokenizer = _with_pair_separator(tokenizer)
        if config.is_generative:
            generation = read_generation(base_folder, hf_config, vocab_size, tokenizer)
            tokenizer = tokenizer.with_settings(generation=generation)
    return Checkpoint(config, vocab_size, weights, tokenizer, head)


def _gets_token_types(loaded: ModelTokenizer, head: TaskHead | None) -> bool:
    """Returns whether a pair's texts get different token types. With a trained head, they do as in transformers."""
    if head and loaded.passes_token_types is False:
        return False
    return loaded.has_token_types


def _reconcile_max_lengths(config: TransformerConfig, tokenizer: Tokenizer) -> tuple[TransformerConfig, Tokenizer]:
    """Keeps the tokenizer's length limit only where it is usable and shorter than the model's."""
    tokenizer_limit = tokenizer.model_max_length or 0
    if config.positions in ("relative", "disentangled"):  # Relative positions set no limit of their own.
        config = replace(config, max_length=max(config.max_length, tokenizer_limit))
    if not MIN_ROW_LENGTH <= tokenizer_limit < config.max_length:
        tokenizer = tokenizer.with_settings(model_max_length=None)
    return config, tokenizer


def _with_pair_separator(tokenizer: Tokenizer) -> Tokenizer:
    """Puts a separator between a pair's texts if there is none, so that a new head can tell the two apart."""
    return tokenizer.with_template(tokenizer.template._replace(between=tokenizer.template.between or 1))
