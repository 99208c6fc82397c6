"""Reproduces transformers' tokenizer classes. Each takes only the vocabulary from its files, and builds the rest."""

from collections.abc import Callable
from typing import NamedTuple

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from lmjax.io import limits
from lmjax.tokenizers.pipelines import byte_level_pipeline, unigram_pipeline, wordpiece_pipeline
from lmjax.tokenizers.special_tokens import Template
from lmjax.tokenizers.tokenizer_settings import Settings, token_name
from lmjax.tokenizers.vocabularies import Vocabulary, bpe_model

_CAMEMBERT_PLACEHOLDER = "<unk>NOTUSED"
_QWEN_WORD_PATTERNS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",  # an English ending
    r"[^\r\n\p{L}\p{N}]?\p{L}+",  # letters, with the space or the symbol before them
    r"\p{N}",  # one digit
    r" ?[^\s\p{L}\p{N}]+[\r\n]*",  # symbols, with the line ends after them
    r"\s*[\r\n]+",  # white space up to the last line end
    r"\s+(?!\S)",  # white space, but for a last space that belongs to the next word
    r"\s+",
)


class TokenizerClass(NamedTuple):
    """What one of transformers' classes, such as BertTokenizer, does with a vocabulary."""

    model_type: str
    """The type of vocabulary that the class takes: "WordPiece", "BPE" or "Unigram"."""
    build: Callable[[Vocabulary, Settings], tokenizers.Tokenizer]
    """The function that builds the class's pipeline, from a vocabulary and the content of tokenizer_config.json."""
    default_tokens: dict[str, str]
    """The special tokens that the class has unless the settings name others, under keys such as "pad_token"."""
    template: Template
    """How many special tokens stand before a text, between a pair's texts, and at the end."""
    opening_key: str = "cls_token"
    """The setting that names the token which opens a text."""
    closing_key: str = "sep_token"
    """The setting that names the token which separates and closes texts."""
    has_token_types: bool = False
    """Whether a pair's second text has the token type 1."""
    passes_token_types: bool = False
    """Whether the model gets the token types where the settings have no "model_input_names"."""
    keeps_post_processor: bool = False
    """Whether a post-processor in the files is used in place of the class's own."""
    extra_special_tokens: Callable[[Settings], list[str]] = lambda settings: []
    """A function that lists the special tokens which the class adds without their being named, as T5's does."""
    resets_special_tokens: bool = False
    """Whether each special token matches just its own text, whatever options such as "lstrip" the files give it."""
    placeholder: str | None = None
    """A token that no text holds, and that transformers appends to a vocabulary though the model has no row for it."""


def _build_bert(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    return wordpiece_pipeline(
        vocabulary.entries,
        lowercase=settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
        split_chinese=settings.get("tokenize_chinese_chars", True),
        unk=token_name(settings["unk_token"]),
    )


def _build_byte_level(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    return byte_level_pipeline(bpe_model(vocabulary), prefix_space=settings.get("add_prefix_space", False))


def _build_xlm_roberta(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    entries = vocabulary.entries
    if vocabulary.pipeline is None:
        # fairseq puts four tokens of its own in the place of SentencePiece's three, so every other id moves up by one.
        first_entries = [(token_name(settings[f"{role}_token"]), 0.0) for role in ("bos", "pad", "eos", "unk")]
        mask_entry = (token_name(settings["mask_token"]), 0.0)
        entries = [*first_entries, *entries[3:], mask_entry]
    prefix_space = settings.get("add_prefix_space", True)
    return unigram_pipeline(entries, unk_id=3, charsmap=vocabulary.charsmap, prefix_space=prefix_space)


def _build_camembert(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    entries = vocabulary.entries
    unk = token_name(settings["unk_token"])
    if vocabulary.pipeline is None:
        # fairseq puts four tokens of its own before SentencePiece's, whose unknown token is then left unused.
        first_entries = [(name, 0.0) for name in ("<s>NOTUSED", token_name(settings["pad_token"]), "</s>NOTUSED", unk)]
        mask_entry = (token_name(settings["mask_token"]), 0.0)
        entries = [*first_entries, (_CAMEMBERT_PLACEHOLDER, -100.0), *entries[1:], mask_entry]
    prefix_space = settings.get("add_prefix_space", True)
    return unigram_pipeline(entries, _first_id(entries, unk, default=0), vocabulary.charsmap, prefix_space)


def _first_id(entries: list[tuple[str, float]], name: str, default: int) -> int:
    """Returns the id of a unigram model's first entry of that name."""
    return next((token_id for token_id, (piece, _) in enumerate(entries) if piece == name), default)


def _build_albert(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    prefix_space = settings.get("add_prefix_space", True)
    pipeline = unigram_pipeline(vocabulary.entries, unk_id=1, charsmap=vocabulary.charsmap, prefix_space=prefix_space)
    steps: list[normalizers.Normalizer] = [normalizers.Replace("``", '"'), normalizers.Replace("''", '"')]
    if not settings.get("keep_accents"):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if settings.get("do_lower_case", True):
        steps.append(normalizers.Lowercase())
    if pipeline.normalizer is not None:
        steps.append(pipeline.normalizer)
    pipeline.normalizer = normalizers.Sequence(steps)
    return pipeline


def _build_deberta_v2(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    stated_unk_id = settings.get("unk_id", 1) if vocabulary.unk_id is None else vocabulary.unk_id
    unk_id = _first_id(vocabulary.entries, token_name(settings["unk_token"]), default=stated_unk_id)
    pipeline = tokenizers.Tokenizer(models.Unigram(list(vocabulary.entries), unk_id, byte_fallback=False))
    pipeline.normalizer = _deberta_v2_normalizer(vocabulary.charsmap, settings.get("do_lower_case", False))

    prepend_scheme = "always" if settings.get("add_prefix_space", True) else "first"
    splitters: list[pre_tokenizers.PreTokenizer] = [pre_tokenizers.Metaspace(prepend_scheme=prepend_scheme)]
    if settings.get("split_by_punct"):
        splitters.insert(0, pre_tokenizers.Punctuation())
    pipeline.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    pipeline.decoder = decoders.Metaspace(prepend_scheme=prepend_scheme)
    return pipeline


def _deberta_v2_normalizer(charsmap: bytes, lowercase: bool) -> normalizers.Normalizer:
    """Unlike the other SentencePiece classes, DeBERTa's does not split at white space, and shortens its runs here."""
    strip_end = normalizers.Strip(left=False, right=True)
    steps: list[normalizers.Normalizer] = []
    if lowercase:
        steps.append(normalizers.Lowercase())
    if charsmap:
        steps += [normalizers.Precompiled(charsmap), strip_end, normalizers.Replace(Regex(" {2,}"), " ")]
    else:
        steps += [normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip_end]
    return normalizers.Sequence(steps)


def _build_qwen2(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    pipeline = byte_level_pipeline(bpe_model(vocabulary))
    pipeline.normalizer = normalizers.NFC()
    words = pre_tokenizers.Split(Regex("|".join(_QWEN_WORD_PATTERNS)), behavior="isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space", False), use_regex=False)
    pipeline.pre_tokenizer = pre_tokenizers.Sequence([words, to_bytes])
    return pipeline


def _build_t5(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    entries = vocabulary.entries
    if vocabulary.pipeline is None:  # The sentinels count down to the vocabulary's end.
        entries = entries + [(name, 0.0) for name in reversed(_t5_sentinels(settings))]
    return unigram_pipeline(entries, unk_id=2, charsmap=vocabulary.charsmap, prefix_space=True)


def _t5_sentinels(settings: Settings) -> list[str]:
    count = settings.get("extra_ids", 100)
    limits.check("vocabulary", count, "tokenizer_config.json", "extra_ids")
    return [f"<extra_id_{number}>" for number in range(count)]


def _tokens(**token_by_role: str) -> dict[str, str]:
    return {f"{role}_token": name for role, name in token_by_role.items()}


BERT = TokenizerClass(
    model_type="WordPiece",
    build=_build_bert,
    default_tokens=_tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]"),
    template=Template(opening=1, between=1, closing=1),
    has_token_types=True,
    passes_token_types=True,
)
ROBERTA = TokenizerClass(
    model_type="BPE",
    build=_build_byte_level,
    default_tokens=_tokens(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>"),
    template=Template(opening=1, between=2, closing=1),
)
XLM_ROBERTA = TokenizerClass(
    model_type="Unigram",
    build=_build_xlm_roberta,
    default_tokens=ROBERTA.default_tokens,
    template=ROBERTA.template,
    opening_key="bos_token",
    closing_key="eos_token",
)
CAMEMBERT = XLM_ROBERTA._replace(build=_build_camembert, placeholder=_CAMEMBERT_PLACEHOLDER)
MPNET = TokenizerClass(
    model_type="WordPiece",
    build=_build_bert,
    default_tokens=ROBERTA.default_tokens | _tokens(unk="[UNK]"),
    template=ROBERTA.template,
)
ALBERT = TokenizerClass(
    model_type="Unigram",
    build=_build_albert,
    default_tokens=_tokens(bos="[CLS]", eos="[SEP]", unk="<unk>", sep="[SEP]", pad="<pad>", cls="[CLS]", mask="[MASK]"),
    template=BERT.template,
    has_token_types=True,
    keeps_post_processor=True,
)
GPT2 = TokenizerClass(
    model_type="BPE",
    build=_build_byte_level,
    default_tokens=_tokens(bos="<|endoftext|>", eos="<|endoftext|>", unk="<|endoftext|>"),
    template=Template(opening=0, between=0, closing=0),
    opening_key="bos_token",
    closing_key="eos_token",
    keeps_post_processor=True,
)
DEBERTA_V2 = BERT._replace(
    model_type="Unigram",
    build=_build_deberta_v2,
    default_tokens=_tokens(bos="[CLS]", eos="[SEP]") | BERT.default_tokens,
)
QWEN2 = GPT2._replace(
    build=_build_qwen2,
    default_tokens=_tokens(eos="<|endoftext|>", unk="<|endoftext|>", pad="<|endoftext|>"),
    resets_special_tokens=True,
)
T5 = TokenizerClass(
    model_type="Unigram",
    build=_build_t5,
    default_tokens=_tokens(eos="</s>", unk="<unk>", pad="<pad>"),
    template=Template(opening=0, between=1, closing=1),
    opening_key="pad_token",
    closing_key="eos_token",
    extra_special_tokens=_t5_sentinels,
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
    "CamembertTokenizer": CAMEMBERT,
    "MPNetTokenizer": MPNET,
    "AlbertTokenizer": ALBERT,
    "DebertaV2Tokenizer": DEBERTA_V2,
    "GPT2Tokenizer": GPT2,
    "Qwen2Tokenizer": QWEN2,
    "T5Tokenizer": T5,
}
"""The supported classes, by their names without the ending "Fast"."""
GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend", "PythonBackend")
"""The classes that take a tokenizer.json as it is."""
PYTHON_CLASSES = ("BertJapaneseTokenizer", "BertweetTokenizer", "PhobertTokenizer", "RoFormerTokenizer")
"""The classes that split text by code of their own, which no file describes."""


class FamilyDefaults(NamedTuple):
    """How AutoTokenizer chooses the class for a model of one family."""

    class_name: str | None = None
    """The key in `CLASSES` to use where no file names a class."""
    ignores_stated_class: bool = False
    """Whether a tokenizer.json is taken as it is even where a file names a class."""

    @property
    def tokenizer_class(self) -> TokenizerClass | None:
        """The class that `class_name` names, if there is one."""
        if self.class_name is None:
            return None
        return CLASSES[self.class_name]


NO_FAMILY = FamilyDefaults()
