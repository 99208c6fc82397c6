"""Reads and checks a published tokenizer's tokenizer_config.json, and adds the tokens that it lists."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers

from lmjax.common.errors import require
from lmjax.config.validation import refuse_other_settings
from lmjax.io.model_files import read_json
from lmjax.tokenizers.tokenizer import SETTINGS_FILE

Settings = dict[str, Any]
"""The content of a JSON file of settings, such as tokenizer_config.json."""

_TOKEN_MAP_FILE = "special_tokens_map.json"
_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
"""These are in the order in which transformers appends the tokens that a vocabulary lacks."""
_TOKEN_LISTS = ("model_specific_special_tokens", "extra_special_tokens", "additional_special_tokens")

# The keys that tokenizer_config.json may have, in groups. Any other key is refused, since it might change the ids.
_FOLLOWED = """
    tokenizer_class added_tokens_decoder do_lower_case strip_accents tokenize_chinese_chars keep_accents extra_ids
    add_prefix_space add_bos_token add_eos_token model_input_names model_max_length max_len truncation_side
    clean_up_tokenization_spaces split_by_punct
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
    do_lower normalization max_model_input_sizes model_max_len special_tokens vocab_type
"""
_HARMLESS = _ABOUT_THE_FILES + _ABOUT_ONE_CALL + _MEANT_FOR_THE_MODEL + _UNREAD_BY_TRANSFORMERS
_REQUIRED_VALUES = {"split_special_tokens": False, "fix_mistral_regex": False}


def read_optional_json(file: Path) -> Settings:
    """Reads a JSON object, or returns an empty one if the file is absent."""
    if not file.exists():
        return {}
    return read_json(file)


def read_tokenizer_settings(folder: Path) -> Settings:
    """Reads tokenizer_config.json, and if that lists no added tokens, the older special_tokens_map.json too."""
    settings = read_optional_json(folder / SETTINGS_FILE)
    if "added_tokens_decoder" not in settings:
        token_map = read_optional_json(folder / _TOKEN_MAP_FILE)
        check_tokenizer_settings(token_map, folder / _TOKEN_MAP_FILE)
        settings |= token_map
    return {key: value for key, value in settings.items() if value is not None or key == "strip_accents"}


def check_tokenizer_settings(settings: Settings, file: Path) -> None:
    """Refuses any setting that might change the ids and that lmjax does not follow."""
    known = {*_FOLLOWED.split(), *_HARMLESS.split(), *_TOKEN_LISTS, *_special_token_keys(settings)}
    refuse_other_settings(settings, known, _REQUIRED_VALUES, file)


def token_name(token: str | Settings) -> str:
    """Returns the text of a token, which the settings give alone or in an object that says how it is matched."""
    if isinstance(token, str):
        return token
    return token["content"]


def read_added_tokens(folder: Path, settings: Settings, tokenizer_json: Settings | None) -> dict[int, Settings]:
    """Returns the tokens that the folder's files add to the vocabulary, by id."""
    if "added_tokens_decoder" in settings:
        return {int(token_id): token for token_id, token in settings["added_tokens_decoder"].items()}
    id_by_name = read_optional_json(folder / "added_tokens.json")
    added_tokens = {token_id: {"content": name} for name, token_id in id_by_name.items()}
    if tokenizer_json:
        added_tokens |= {token["id"]: token for token in tokenizer_json.get("added_tokens", [])}
    return added_tokens


def list_special_tokens(settings: Settings) -> list[str | Settings]:
    """Lists every token that the settings call special."""
    tokens = [settings[key] for key in _special_token_keys(settings)]
    extra_tokens = settings.get("extra_special_tokens")
    if extra_tokens and isinstance(extra_tokens, list):  # This is the newer name of "additional_special_tokens".
        settings = settings | {"additional_special_tokens": []}
    for key in _TOKEN_LISTS:
        more_tokens = settings.get(key, [])
        if isinstance(more_tokens, dict):
            more_tokens = more_tokens.values()
        tokens += more_tokens
    return tokens


def add_tokens(
    pipeline: tokenizers.Tokenizer, added_tokens: dict[int, Settings], special_tokens: Iterable[str | Settings]
) -> None:
    """Adds the `added_tokens` at their ids, and then the `special_tokens` that are still lacking."""
    special_by_name = {token_name(token): token for token in special_tokens}
    in_order = [added_tokens[token_id] for token_id in sorted(added_tokens)]
    pipeline.add_tokens([_to_added_token(token, is_special=token["content"] in special_by_name) for token in in_order])
    for token_id, token in added_tokens.items():
        name = token["content"]
        actual_id = pipeline.token_to_id(name)
        is_repeated_entry = token_id in range(actual_id or 0) and pipeline.id_to_token(token_id) == name
        require(
            actual_id == token_id or is_repeated_entry,  # CamemBERT's vocabulary has its unknown token twice.
            f"the added token {name!r} has id {token_id} in the settings, but {actual_id} with this vocabulary",
        )
    present = {token.content for token in pipeline.get_added_tokens_decoder().values()}
    lacking = [token for name, token in special_by_name.items() if name not in present]
    pipeline.add_tokens([_to_added_token(token, is_special=True) for token in lacking])


def _special_token_keys(settings: Settings) -> list[str]:
    """Lists the keys that name a special token. transformers takes any key that ends in "_token" for one."""
    keys = dict.fromkeys([*_NAMED_TOKENS, *(key for key in settings if key.endswith("_token"))])
    return [key for key in keys if isinstance(settings.get(key), str | dict)]


def _to_added_token(token: str | Settings, is_special: bool) -> tokenizers.AddedToken:
    options = {}
    if not isinstance(token, str):
        options = {name: token[name] for name in _TOKEN_OPTIONS if name in token}
    options["special"] = is_special or options.get("special", False)
    options.setdefault("normalized", not options["special"])
    return tokenizers.AddedToken(token_name(token), **options)
