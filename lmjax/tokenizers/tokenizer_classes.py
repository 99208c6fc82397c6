"""transformers' tokenizer classes. Each takes only the vocabulary from its files, and builds the steps around it."""

from collections.abc import Callable
from typing import NamedTuple

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from lmjax.io import limits
from lmjax.tokenizers.pipelines import byte_pipeline, wordpiece_pipeline
from lmjax.tokenizers.tokenizer import Template
from lmjax.tokenizers.tokenizer_settings import Settings, token_name
from lmjax.tokenizers.vocabularies import Vocabulary, bpe_model


class TokenizerClass(NamedTuple):
    """What one of transformers' classes, such as BertTokenizer, does with a vocabulary."""

    kind: str
    """The kind of vocabulary that it takes."""
    build: Callable[[Vocabulary, Settings], tokenizers.Tokenizer]
    tokens: dict[str, str]
    """The special tokens that it has unless the settings name others."""
    template: Template
    """How many special tokens stand before a text, between a pair's texts, and at the end."""
    opening: str = "cls_token"
    """The setting that names the token which opens a text."""
    closing: str = "sep_token"
    """The setting that names the token which parts and closes texts."""
    has_token_types: bool = False
    """Whether a pair's second text has the token type 1."""
    passes_token_types: bool = False
    """Whether the model gets those types where `model_input_names` is not stated."""
    keeps_post_processor: bool = False
    """Whether a post-processor in the files is used in place of the class's own."""


def _bert(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    return wordpiece_pipeline(
        vocabulary.entries,
        settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
        split_chinese=settings.get("tokenize_chinese_chars", True),
        unk=token_name(settings["unk_token"]),
    )


def _byte_level(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    return byte_pipeline(bpe_model(vocabulary), prefix_space=settings.get("add_prefix_space", False))


def _xlm_roberta(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    if vocabulary.pipeline is None:
        # fairseq puts four tokens of its own in the place of SentencePiece's three, so every other id moves up by one.
        first = [(token_name(settings[f"{role}_token"]), 0.0) for role in ("bos", "pad", "eos", "unk")]
        mask = (token_name(settings["mask_token"]), 0.0)
        vocabulary = vocabulary._replace(entries=[*first, *vocabulary.entries[3:], mask])
    return _unigram(vocabulary, unk_id=3, prefix_space=settings.get("add_prefix_space", True))


def _albert(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    steps: list[normalizers.Normalizer] = [normalizers.Replace("``", '"'), normalizers.Replace("''", '"')]
    if not settings.get("keep_accents"):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if settings.get("do_lower_case", True):
        steps.append(normalizers.Lowercase())
    if vocabulary.charsmap:
        steps.append(normalizers.Precompiled(vocabulary.charsmap))
    pipeline = _unigram(vocabulary, unk_id=1, prefix_space=settings.get("add_prefix_space", True))
    pipeline.normalizer = normalizers.Sequence(steps)
    return pipeline


def _t5(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    if vocabulary.pipeline is None:  # The sentinels count down to the vocabulary's end.
        sentinels = [(name, 0.0) for name in reversed(t5_sentinels(settings))]
        vocabulary = vocabulary._replace(entries=vocabulary.entries + sentinels)
    return _unigram(vocabulary, unk_id=2, prefix_space=True)


def t5_sentinels(settings: Settings) -> list[str]:
    count = settings.get("extra_ids", 100)
    limits.check("vocabulary", count, "tokenizer_config.json", "extra_ids")
    return [f"<extra_id_{number}>" for number in range(count)]


def _unigram(vocabulary: Vocabulary, unk_id: int, prefix_space: bool) -> tokenizers.Tokenizer:
    pipeline = tokenizers.Tokenizer(models.Unigram(vocabulary.entries, unk_id, False))
    if vocabulary.charsmap:
        pipeline.normalizer = normalizers.Precompiled(vocabulary.charsmap)
    scheme = "always" if prefix_space else "never"
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    pipeline.pre_tokenizer = pre_tokenizers.Sequence(steps)
    pipeline.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return pipeline


def _tokens(**names: str) -> dict[str, str]:
    return {f"{role}_token": name for role, name in names.items()}


_ROBERTA_TOKENS = _tokens(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>")
_END_OF_TEXT = "<|endoftext|>"

BERT = TokenizerClass(
    "WordPiece",
    _bert,
    _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]"),
    Template(1, 1, 1),
    has_token_types=True,
    passes_token_types=True,
)
ROBERTA = TokenizerClass("BPE", _byte_level, _ROBERTA_TOKENS, Template(1, 2, 1))
XLM_ROBERTA = TokenizerClass("Unigram", _xlm_roberta, _ROBERTA_TOKENS, Template(1, 2, 1), "bos_token", "eos_token")
ALBERT = TokenizerClass(
    "Unigram",
    _albert,
    _tokens(bos="[CLS]", eos="[SEP]", unk="<unk>", sep="[SEP]", pad="<pad>", cls="[CLS]", mask="[MASK]"),
    Template(1, 1, 1),
    has_token_types=True,
    keeps_post_processor=True,
)
GPT2 = TokenizerClass(
    "BPE",
    _byte_level,
    _tokens(bos=_END_OF_TEXT, eos=_END_OF_TEXT, unk=_END_OF_TEXT),
    Template(0, 0, 0),
    "bos_token",
    "eos_token",
    keeps_post_processor=True,
)
T5 = TokenizerClass(
    "Unigram", _t5, _tokens(eos="</s>", unk="<unk>", pad="<pad>"), Template(0, 1, 1), "pad_token", "eos_token"
)

CLASSES = {
    "BertTokenizer": BERT,
    "ConvBertTokenizer": BERT,
    "ElectraTokenizer": BERT,
    "MobileBertTokenizer": BERT,
    "SqueezeBertTokenizer": BERT,
    "DistilBertTokenizer": BERT._replace(passes_token_types=False),
    "RobertaTokenizer": ROBERTA,
    "XLMRobertaTokenizer": XLM_ROBERTA,
    "AlbertTokenizer": ALBERT,
    "GPT2Tokenizer": GPT2,
    "T5Tokenizer": T5,
}
"""The supported classes, by their names without the ending `Fast`."""
GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend", "PythonBackend")
"""These take a tokenizer.json as it is."""
PYTHON_CLASSES = ("BertJapaneseTokenizer", "BertweetTokenizer", "PhobertTokenizer", "RoFormerTokenizer")
"""These split text by code of their own, which no file describes."""


class FamilyDefaults(NamedTuple):
    """How AutoTokenizer chooses the class for a model of one family."""

    class_name: str | None = None
    """The key in `CLASSES` to use where no file names a class."""
    ignores_stated_class: bool = False
    """Whether a tokenizer.json is taken as it is even where a file names a class."""

    @property
    def tokenizer_class(self) -> TokenizerClass | None:
        """The class that `class_name` names, if there is one."""
        return CLASSES[self.class_name] if self.class_name else None


NO_FAMILY = FamilyDefaults()
