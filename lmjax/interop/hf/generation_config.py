"""Reading and writing generation_config.json."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.config.generation_settings import GenerationSettings
from lmjax.config.validation import has_type, refuse_other_settings
from lmjax.interop.hf.architectures import HfConfig
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tokenizers.tokenizer import Tokenizer

_FILE = "generation_config.json"

# A key must be supported, set by the call to `generate`, harmless, or at its required value. Others are refused.
_FROM_THE_TOKENIZER = "clean_up_tokenization_spaces"
_FIELD_NAMES = {field.name for field in fields(GenerationSettings)}
_SUPPORTED = (_FIELD_NAMES - {_FROM_THE_TOKENIZER}) | {"bad_words_ids"}
_SET_BY_THE_CALL = "do_sample temperature max_length max_new_tokens num_return_sequences"
_HARMLESS = """
    transformers_version pad_token_id bos_token_id use_cache cache_implementation cache_config max_cache_len low_memory
    compile_config disable_compile prefill_chunk_size remove_invalid_values output_attentions output_hidden_states
    output_scores output_logits return_dict_in_generate num_assistant_tokens num_assistant_tokens_schedule
    assistant_confidence_threshold assistant_lookbehind target_lookbehind prompt_lookup_num_tokens
    max_matching_ngram_size
"""
_REQUIRED_VALUES = {
    "typical_p": 1.0,
    "min_p": 0.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "penalty_alpha": 0.0,
    "guidance_scale": 1.0,
    "num_beam_groups": 1,
    "diversity_penalty": 0.0,
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "renormalize_logits": False,
    "token_healing": False,
    "force_bos_token_to_be_generated": False,
    "begin_suppress_tokens": None,
    "exponential_decay_length_penalty": None,
    "sequence_bias": None,
    "force_words_ids": None,
    "stop_strings": None,
}
GENERATION_KEYS = {*_SUPPORTED, *_SET_BY_THE_CALL.split(), *_HARMLESS.split(), *_REQUIRED_VALUES}
"""Every key that generation_config.json may hold. Older models keep them in config.json."""


def read_generation(folder: Path, hf_config: HfConfig, vocab_size: int, tokenizer: Tokenizer) -> GenerationSettings:
    """Reads generation_config.json. In a folder without that file, the same keys are read from config.json."""
    path = folder / _FILE
    if path.exists():
        settings = read_json(path)
    else:
        path = folder / "config.json"
        settings = {key: value for key, value in hf_config.items() if key in GENERATION_KEYS}
        settings.setdefault("eos_token_id", tokenizer.specials.sep)
    refuse_other_settings(settings, GENERATION_KEYS, _REQUIRED_VALUES, path)

    supported = {key: value for key, value in settings.items() if key in _SUPPORTED and value is not None}
    supported.setdefault("eos_token_id", [])
    if "min_new_tokens" in supported:  # transformers then disregards min_length.
        supported.pop("min_length", None)
    try:
        generation = GenerationSettings.from_json(supported)
        generation = _suppress_bad_words(generation, supported.get("bad_words_ids", []))
    except UserError as error:
        raise UserError(f"{path}: {error}.") from None
    for key in ("decoder_start_token_id", "forced_bos_token_id"):
        require(supported.get(key, 0) < vocab_size, f"{path}: {key} is beyond the vocabulary.")

    if generation.eos_token_id == (tokenizer.specials.sep,):
        generation = replace(generation, eos_token_id=None)
    if generation.decoder_start_token_id == tokenizer.specials.pad:
        generation = replace(generation, decoder_start_token_id=None)
    return replace(generation, clean_up_tokenization_spaces=tokenizer.generation.clean_up_tokenization_spaces)


def write_generation(folder: Path, tokenizer: Tokenizer, config: TransformerConfig) -> None:
    """Writes generation_config.json with the special tokens' ids and the settings that differ from the defaults."""
    settings: dict[str, Any] = {"pad_token_id": tokenizer.specials.pad, "eos_token_id": tokenizer.specials.sep}
    if config.decoder_layers:
        settings["decoder_start_token_id"] = tokenizer.specials.pad
    settings |= tokenizer.generation.non_default_values()
    settings.pop(_FROM_THE_TOKENIZER, None)
    if settings["eos_token_id"] == ():
        del settings["eos_token_id"]
    write_json(folder / _FILE, settings)


def _suppress_bad_words(generation: GenerationSettings, words: Any) -> GenerationSettings:
    """Adds each bad word, which must be one token, to the suppressed tokens. An end-of-text token is left out."""
    require(has_type(words, list[tuple[Any]]), "bad_words_ids of several tokens are not supported")
    banned = [token for (token,) in words if token not in (generation.eos_token_id or ())]
    return GenerationSettings.from_json(vars(generation) | {"suppress_tokens": [*generation.suppress_tokens, *banned]})
