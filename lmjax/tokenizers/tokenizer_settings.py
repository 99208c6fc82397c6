"""The settings beside a published tokenizer's vocabulary, and the tokens that they add to it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers

from lmjax.common.errors import require
from lmjax.config.validation import refuse_other_settings
from lmjax.io.model_files import read_json
from lmjax.tokenizers.tokenizer import SETTINGS_FILE

Settings = dict[str, Any]

_TOKEN_MAP_FILE = "special_tokens_map.json"
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
"""In the order in which transformers appends those that a vocabulary lacks."""
_TOKEN_LISTS = ("model_specific_special_tokens", "extra_special_tokens", "additional_special_tokens")

_FOLLOWED = """
    tokenizer_class added_tokens_decoder do_lower_case strip_accents tokenize_chinese_chars keep_accents extra_ids
    add_prefix_space add_bos_token add_eos_token model_input_names model_max_length max_len truncation_side
    clean_up_tokenization_spaces
"""
_ABOUT_THE_FILES = """
    name_or_path special_tokens_map_file tokenizer_file full_tokenizer_file vocab_file merges_file files_loaded backend
    is_local local_files_only use_fast from_slow from_pt from_tf from_flax cache_dir revision subfolder force_download
    trust_remote_code use_auth_token token processor_class verbose transformers_version model_type config
"""
_ABOUT_ONE_CALL = """
    max_length max_seq_length stride truncation truncation_strategy padding padding_side pad_to_multiple_of
    pad_to_max_length pad_token_type_id return_tensors return_token_type_ids return_attention_mask return_dict
    return_offsets_mapping return_special_tokens_mask add_special_tokens is_split_into_words skip_special_tokens
    batched chat_template response_template response_schema use_default_system_prompt
"""
_MEANT_FOR_THE_MODEL = """
    num_labels id2label label2id problem_type torch_dtype dtype device device_map use_cache vocab_size
    ignore_mismatched_sizes output_hidden_states
"""
_UNREAD_BY_TRANSFORMERS = """
    do_basic_tokenize never_split errors trim_offsets legacy remove_space sp_model_kwargs unk_id add_dummy_prefix_space
    spaces_between_special_tokens clean_text handle_chinese_chars wordpieces_prefix lowercase lower_case do_lowercase
    do_lower normalization max_model_input_sizes model_max_len special_tokens
"""
_HARMLESS = _ABOUT_THE_FILES + _ABOUT_ONE_CALL + _MEANT_FOR_THE_MODEL + _UNREAD_BY_TRANSFORMERS
_NEUTRAL = {"split_special_tokens": False, "fix_mistral_regex": False}


def read_optional(file: Path) -> Settings:
    """Reads a JSON object, or gives an empty one if the file is absent."""
    return read_json(file) if file.exists() else {}


def read_tokenizer_settings(folder: Path) -> Settings:
    """Reads tokenizer_config.json. The older special_tokens_map.json counts only where that lists no added tokens."""
    settings = read_optional(folder / SETTINGS_FILE)
    if "added_tokens_decoder" not in settings:
        token_map = read_optional(folder / _TOKEN_MAP_FILE)
        check_tokenizer_settings(token_map, folder / _TOKEN_MAP_FILE)
        settings |= token_map
    return {key: value for key, value in settings.items() if value is not None or key == "strip_accents"}


def check_tokenizer_settings(settings: Settings, file: Path) -> None:
    known = {*_FOLLOWED.split(), *_HARMLESS.split(), *_TOKEN_LISTS, *_named_tokens(settings)}
    refuse_other_settings(settings, known, _NEUTRAL, file)


def token_name(token: str | Settings) -> str:
    """A token is stated by its text alone, or as an object that also says how it is matched."""
    return token if isinstance(token, str) else token["content"]


def listed_tokens(folder: Path, settings: Settings, pipeline_file: Settings | None) -> dict[int, Settings]:
    """Gives the tokens that the folder's files add to the vocabulary, by id."""
    if "added_tokens_decoder" in settings:
        return {int(i): token for i, token in settings["added_tokens_decoder"].items()}
    listed = {i: {"content": name} for name, i in read_optional(folder / "added_tokens.json").items()}
    return listed | {token["id"]: token for token in (pipeline_file or {}).get("added_tokens", [])}


def special_tokens(settings: Settings) -> list[str | Settings]:
    """Lists every token that the settings call special."""
    tokens = [settings[key] for key in _named_tokens(settings)]
    extra = settings.get("extra_special_tokens")
    if extra and isinstance(extra, list):  # This is the newer name of the same list.
        settings = settings | {"additional_special_tokens": []}
    for key in _TOKEN_LISTS:
        more = settings.get(key, [])
        tokens += more.values() if isinstance(more, dict) else more
    return tokens


def add_tokens(pipeline: tokenizers.Tokenizer, listed: dict[int, Settings], special: Iterable[str | Settings]) -> None:
    """Adds the listed tokens at their ids, and then the special ones that are still lacking."""
    special_by_name = {token_name(token): token for token in special}
    in_order = [listed[i] for i in sorted(listed)]
    pipeline.add_tokens([_added_token(token, token["content"] in special_by_name) for token in in_order])
    for i, token in listed.items():
        name = token["content"]
        found = pipeline.token_to_id(name)
        require(found == i, f"the added token {name!r} has id {i} in the settings, but {found} with this vocabulary")
    present = {token.content for token in pipeline.get_added_tokens_decoder().values()}
    pipeline.add_tokens([_added_token(token, True) for name, token in special_by_name.items() if name not in present])


def _named_tokens(settings: Settings) -> list[str]:
    """Lists the keys that name a special token. transformers takes any key that ends in `_token` for one."""
    keys = dict.fromkeys([*_NAMED_TOKENS, *(key for key in settings if key.endswith("_token"))])
    return [key for key in keys if isinstance(settings.get(key), str | dict)]


def _added_token(token: str | Settings, special: bool) -> tokenizers.AddedToken:
    flags = {} if isinstance(token, str) else {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
    flags["special"] = special or flags.get("special", False)
    flags.setdefault("normalized", not flags["special"])
    return tokenizers.AddedToken(token_name(token), **flags)
