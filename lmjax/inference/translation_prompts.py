"""The words with which T5 is asked to translate, such as "translate English to German: "."""

import logging
from collections.abc import Sequence

from lmjax.common.errors import require
from lmjax.inference.model import Model
from lmjax.tasks.text_to_text import TextToText

logger = logging.getLogger(__name__)

_NO_LANGUAGES = "none"
_T5_END_TOKEN = "</s>"
_LANGUAGE_NAMES = {
    "cs": "Czech",
    "da": "Danish",
    "de": "German",
    "en": "English",
    "es": "Spanish",
    "fi": "Finnish",
    "fr": "French",
    "it": "Italian",
    "nl": "Dutch",
    "pl": "Polish",
    "pt": "Portuguese",
    "ro": "Romanian",
    "sv": "Swedish",
    "tr": "Turkish",
}
_T5_DIRECTIONS = (("English", "German"), ("English", "French"), ("English", "Romanian"))


def translation_prefix(model: Model, languages: Sequence[str], guessed_languages: Sequence[str] = ()) -> str:
    """Returns what the model must read before a source. That is nothing for one that lmjax trained on such pairs.

    `languages` are the user's two codes or English names. Without them, `guessed_languages` must be two known codes.
    """
    require(
        getattr(model.config, "decoder_layers", 0),
        "Translating needs a model with an encoder and a decoder, such as google-t5/t5-small or a run of"
        " `config=translation_tiny`.",
    )
    if list(languages) == [_NO_LANGUAGES]:
        return ""
    require(len(languages) in (0, 2), "`languages` takes the source's and the target's, such as en de.")
    if not _needs_t5_prefix(model):
        if languages:
            logger.info("This model translates in the one direction that it was trained in, whatever `languages` says.")
        return ""

    if not languages:
        languages = [code for code in guessed_languages if _known_name(code)]
        require(len(languages) == 2, "This model must be told the languages. Give `languages`, such as en de.")
    source, target = map(_language_name, languages)
    require(source != target, f"Both languages are {source}. Give two `languages`, such as en de.")
    if (source, target) not in _T5_DIRECTIONS:
        logger.warning(
            f"T5 was trained to translate only English, to German, French and Romanian. For {source} to {target}, check"
            " that this model learned more, as Flan-T5 did."
        )
    prefix = f"translate {source} to {target}: "
    logger.info(f"The model reads {prefix!r} before each source.")
    return prefix


def _needs_t5_prefix(model: Model) -> bool:
    """A model that lmjax trained on pairs needs none. An export stores no task, so T5 is known by its end token."""
    head = model.description.head
    if head and isinstance(head.task, TextToText):
        return False
    return model.tokenizer.special_tokens_map()["sep_token"] == _T5_END_TOKEN


def _known_name(language: str) -> str | None:
    """Returns the English name for a code such as "de" or "pt-BR", or for that name in any letter case."""
    if language.title() in _LANGUAGE_NAMES.values():
        return language.title()
    code, _, _ = language.lower().replace("_", "-").partition("-")
    return _LANGUAGE_NAMES.get(code)


def _language_name(language: str) -> str:
    name = _known_name(language)
    require(name or len(language) > 3, f"`languages` has the unknown code {language!r}. Give the English name.")
    return name or language.title()
