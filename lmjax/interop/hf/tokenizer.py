"""Reading and writing the tokenizer of a transformers folder."""

from pathlib import Path

from tokenizers import pre_tokenizers, processors

from lmjax.interop.hf.architectures import HfConfig
from lmjax.interop.hf.families import FAMILIES
from lmjax.io.storage import write_json
from lmjax.tokenizers.loading import load_model_tokenizer, load_tokenizer
from lmjax.tokenizers.published import ModelTokenizer
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.tokenizer_classes import NO_FAMILY, FamilyDefaults
from lmjax.tokenizers.tokenizer_settings import read_optional_json


def read_tokenizer(path: Path) -> Tokenizer:
    """Reads a file's or a folder's tokenizer for a new model. The folder's own model need not be a supported one."""
    if not path.is_dir():
        return load_tokenizer(path)
    return load_tokenizer(path, family=_family_defaults(read_optional_json(path / "config.json")))


def read_model_tokenizer(folder: Path, hf_config: HfConfig) -> ModelTokenizer:
    """Reads the tokenizer that transformers would use for the model whose config.json holds `hf_config`."""
    return load_model_tokenizer(folder, hf_config, _family_defaults(hf_config))


def write_tokenizer(folder: Path, tokenizer: Tokenizer, max_length: int, has_token_types: bool) -> None:
    """Writes a PreTrainedTokenizerFast, which transformers takes as it is and does not rebuild from its vocabulary."""
    pipeline = tokenizer.as_pipeline()
    post_processors = [_template_processor(tokenizer, has_token_types)]
    if isinstance(pipeline.pre_tokenizer, pre_tokenizers.ByteLevel):  # This trims the space from a token's offsets.
        post_processors.insert(0, processors.ByteLevel(add_prefix_space=False))
    pipeline.post_processor = processors.Sequence(post_processors)
    (folder / "tokenizer.json").write_text(pipeline.to_str(), "utf-8")

    input_names = ["input_ids", "attention_mask"]
    if has_token_types:
        input_names.insert(1, "token_type_ids")
    special_tokens = tokenizer.special_tokens_map()
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": max_length,
        "eos_token": special_tokens["sep_token"],
        "truncation_side": tokenizer.truncation_side,
        "clean_up_tokenization_spaces": tokenizer.generation.clean_up_tokenization_spaces,
        **special_tokens,
        "model_input_names": input_names,
    }
    write_json(folder / "tokenizer_config.json", settings)


def _family_defaults(hf_config: HfConfig) -> FamilyDefaults:
    family = FAMILIES.get(str(hf_config.get("model_type")))
    if family is None:
        return NO_FAMILY
    return FamilyDefaults(family.tokenizer_class, family.ignores_stated_tokenizer_class)


def _template_processor(tokenizer: Tokenizer, has_token_types: bool) -> processors.PostProcessor:
    """Returns the step that puts the special tokens around a text or a pair."""
    cls = tokenizer.special_tokens_map()["cls_token"]
    sep = tokenizer.special_tokens_map()["sep_token"]
    num_opening, num_between, num_closing = tokenizer.template
    second_type = int(has_token_types)
    first_text = [cls] * num_opening + ["$A"]
    second_text = [f"$B:{second_type}"] + [f"{sep}:{second_type}"] * num_closing
    ids = {cls: tokenizer.specials.cls, sep: tokenizer.specials.sep}  # The two may be one token.
    return processors.TemplateProcessing(
        single=first_text + [sep] * num_closing,
        pair=first_text + [sep] * num_between + second_text,
        special_tokens=list(ids.items()),
    )
