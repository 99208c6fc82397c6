"""Learns a vocabulary of subwords from a corpus. The same text and settings always give the same ids."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Literal

import numpy as np
import sentencepiece
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, trainers

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.io.signals import immediate_termination
from lmjax.tokenizers.offsets import without_surrogates
from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.pipelines import byte_level_pipeline
from lmjax.tokenizers.sampling import sample_stream, utf8_size
from lmjax.tokenizers.special_tokens import SPECIAL_NAMES
from lmjax.tokenizers.tokenizer import Tokenizer

_SPECIAL_TOKENS = list(SPECIAL_NAMES.values())
_MIN_VOCAB_SIZE = {"wordpiece": 16, "bpe": 256 + len(_SPECIAL_TOKENS), "sentencepiece": 16}
_CHARACTER_COVERAGE = 0.9995
_MAX_WORDPIECE_WORD_LENGTH = 100
# Control codes, the soft hyphen, the BOM and marks of direction spell nothing. ZWJ and ZWNJ do, so they stay.
_INVISIBLE = r"[\x00-\x08\x0e-\x1f\x7f\u0080-\u0084\u0086-\u009f\u00ad\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
_ZERO_WIDTH_SPACE = "\u200b"
_NO_TEXT = "The corpus holds no text to train a tokenizer on."


@settings
class TokenizerConfig:
    """How text is split into tokens."""

    kind: Literal["wordpiece", "bpe", "sentencepiece"] = "wordpiece"
    """BERT's WordPiece, byte-level BPE, or SentencePiece's unigram model."""
    vocab_size: int = 30522
    """The most entries to learn, special tokens included."""
    lowercase: bool = True
    """Fold case."""
    strip_accents: bool = False
    """Remove accents, as uncased BERT does. That also merges words that differ in a vowel sign or a tone mark."""
    path: str | None = None
    """Load the tokenizer from this file, folder or model instead of training one."""
    sample_mb: int = 200
    """Train on at most this many megabytes of text, drawn from all over the corpus."""

    def __post_init__(self) -> None:
        min_size = _MIN_VOCAB_SIZE[self.kind]
        require(
            self.vocab_size >= min_size,
            f"`tokenizer.vocab_size` must be at least {min_size} for {self.kind}, not {self.vocab_size}.",
        )
        require(self.path != "", "`tokenizer.path` is empty: give a file, a folder or a model, or leave it out.")
        require(self.sample_mb >= 1, f"`tokenizer.sample_mb` must be at least 1, not {self.sample_mb}.")


@immediate_termination()
def train_tokenizer(texts: Iterable[str], config: TokenizerConfig) -> Tokenizer:
    """Trains a tokenizer on a sample of the texts. A small corpus may give fewer than `config.vocab_size` entries."""
    train = {"wordpiece": _train_wordpiece, "bpe": _train_bpe, "sentencepiece": _train_unigram}[config.kind]
    budget = config.sample_mb * 10**6
    paragraphs = (without_surrogates(text[:budget]) for text in texts if text.strip())
    # The corpus is read here, because the trainers wrap or swallow what an iterator raises.
    sample = list(sample_stream(paragraphs, utf8_size, budget))
    require(sample, _NO_TEXT)
    return PipelineTokenizer(train(sample, config), SPECIAL_NAMES)


def _cleaning_steps() -> list[normalizers.Normalizer]:
    """Returns the steps that remove invisible characters."""
    return [normalizers.Replace(Regex(_INVISIBLE), ""), normalizers.Replace(_ZERO_WIDTH_SPACE, " ")]


def _folding_steps(config: TokenizerConfig) -> list[normalizers.Normalizer]:
    """Returns the steps that fold case and accents. They end in NFC, since NFKC would also merge "x²" with "x2"."""
    steps: list[normalizers.Normalizer] = []
    if config.lowercase:
        steps.append(normalizers.Lowercase())
    if config.strip_accents:
        steps += [normalizers.NFD(), normalizers.Replace(Regex(r"\p{Mn}"), "")]
    return [*steps, normalizers.NFC()]


def _count_characters(texts: Iterable[str], normalizer: normalizers.Normalizer) -> Counter[str]:
    """Counts the characters that the normalizer makes of the texts, white space aside."""
    raw_counts: Counter[str] = Counter()
    remaining = iter(texts)
    while batch := list(islice(remaining, 1000)):
        composed = " ".join(unicodedata.normalize("NFC", text) for text in batch)
        code_counts = np.bincount(np.frombuffer(composed.encode("utf-32-le"), np.int32))
        raw_counts.update({chr(code): int(code_counts[code]) for code in np.flatnonzero(code_counts)})
    counts: Counter[str] = Counter()
    for character, count in raw_counts.items():
        for normalized in "".join(normalizer.normalize_str(character).split()):
            counts[normalized] += count
    return counts


def _choose_alphabet(counts: Counter[str], vocab_size: int) -> list[str]:
    """Returns the commonest characters: a 32nd of the vocabulary, or up to half where the script needs that many."""
    require(counts, _NO_TEXT)
    ranked = sorted(counts, key=lambda character: (-counts[character], character))
    cumulative_counts = np.cumsum([counts[character] for character in ranked])
    size_for_coverage = int(np.searchsorted(cumulative_counts, _CHARACTER_COVERAGE * counts.total())) + 1
    min_size = vocab_size // 32
    max_size = (vocab_size - len(_SPECIAL_TOKENS)) // 2
    size = min(max(size_for_coverage, min_size), max_size)
    return sorted(ranked[:size])


def _train_wordpiece(sample: Sequence[str], config: TokenizerConfig) -> tokenizers.Tokenizer:
    spaces_around_chinese = normalizers.BertNormalizer(clean_text=False, strip_accents=False, lowercase=False)
    normalizer = normalizers.Sequence([*_cleaning_steps(), spaces_around_chinese, *_folding_steps(config)])
    alphabet = _choose_alphabet(_count_characters(sample, normalizer), config.vocab_size)
    split_words = pre_tokenizers.BertPreTokenizer()
    # The letters are the characters that can continue a word, unlike punctuation and Chinese characters.
    letters = []
    for character in alphabet:
        words = split_words.pre_tokenize_str(normalizer.normalize_str(f"a{character}"))
        if len(words) == 1:
            letters.append(character)

    # WordPiece makes one [UNK] of a whole word that is too long or has an unknown character, so such words are cut.
    split_off = rf"[^\s{_character_class(alphabet)}]+"
    if letters:
        split_off += f"|[{_character_class(letters)}]{{{_MAX_WORDPIECE_WORD_LENGTH}}}"
    pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(split_off), "isolated"), split_words])

    def build_pipeline(vocab: dict[str, int]) -> tokenizers.Tokenizer:
        model = models.WordPiece(vocab, unk_token="[UNK]", max_input_chars_per_word=_MAX_WORDPIECE_WORD_LENGTH)
        pipeline = tokenizers.Tokenizer(model)
        pipeline.normalizer = normalizer
        pipeline.pre_tokenizer = pre_tokenizer
        pipeline.decoder = decoders.WordPiece()
        return pipeline

    # The trainer breaks ties between merges by id, and numbers "##x" in hash order unless it is given them first.
    trainer = trainers.WordPieceTrainer(
        vocab_size=config.vocab_size,
        special_tokens=_SPECIAL_TOKENS + alphabet + [f"##{letter}" for letter in letters],
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    trained = build_pipeline({})
    trained.train_from_iterator(sample, trainer)
    return build_pipeline(trained.get_vocab(with_added_tokens=False))


def _character_class(characters: Iterable[str]) -> str:
    """Writes the inside of a character class, in the syntax of the regular expressions of `tokenizers`."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in characters)


def _train_bpe(sample: Sequence[str], config: TokenizerConfig) -> tokenizers.Tokenizer:
    def build_pipeline(model: models.Model) -> tokenizers.Tokenizer:
        pipeline = byte_level_pipeline(model)
        pipeline.normalizer = normalizers.Sequence(_folding_steps(config))
        return pipeline

    trainer = trainers.BpeTrainer(
        vocab_size=config.vocab_size,
        special_tokens=_SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    trained = build_pipeline(models.BPE())
    trained.train_from_iterator(sample, trainer)
    return build_pipeline(trained.model)


def _train_unigram(sample: Sequence[str], config: TokenizerConfig) -> tokenizers.Tokenizer:
    """Trains a unigram model. SentencePiece learns the pieces, and `tokenizers` applies them.

    SentencePiece's own normalization is lossy, and transformers does not reproduce it exactly.
    """
    single_spaces = [normalizers.Replace(Regex(r"\s{2,}|[^\S ]"), " "), normalizers.Strip(left=False)]
    normalizer = normalizers.Sequence([*_cleaning_steps(), *single_spaces, *_folding_steps(config)])
    alphabet = _choose_alphabet(_count_characters(sample, normalizer), config.vocab_size)
    word_counts = _count_words(sample, normalizer, alphabet)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.Train(
        sentence_iterator=(f"{word}\t{count}" for word, count in word_counts.items()),
        input_format="tsv",
        model_writer=model,
        model_type="unigram",
        vocab_size=config.vocab_size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        pad_id=0,
        unk_id=1,
        bos_id=2,
        eos_id=3,
        pad_piece=SPECIAL_NAMES["pad"],
        unk_piece=SPECIAL_NAMES["unk"],
        bos_piece=SPECIAL_NAMES["cls"],
        eos_piece=SPECIAL_NAMES["sep"],
        control_symbols=[SPECIAL_NAMES["mask"]],
        minloglevel=2,
    )
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    # A rounded score is read back from JSON exactly, so saving does not change the tokenizer's fingerprint.
    ids = range(trained.GetPieceSize())
    pieces = [(trained.IdToPiece(token_id), round(trained.GetScore(token_id), 5)) for token_id in ids]
    pipeline = tokenizers.Tokenizer(models.Unigram(pieces, trained.unk_id()))
    pipeline.normalizer = normalizer
    pipeline.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    pipeline.decoder = decoders.Metaspace(prepend_scheme="first")
    return pipeline


def _count_words(sample: Sequence[str], normalizer: normalizers.Normalizer, alphabet: Sequence[str]) -> Counter[str]:
    """Counts the sample's words, on which SentencePiece trains in a fraction of running text's time and memory.

    Very long words are split, since the trainer would skip them.
    """
    raw_counts: Counter[str] = Counter()
    for text in sample:
        raw_counts.update(text.split())
    run_of_letters = re.compile(f"[{re.escape(''.join(alphabet))}]{{1,512}}")
    words: Counter[str] = Counter()
    for spelling, count in raw_counts.items():
        for word in run_of_letters.findall(normalizer.normalize_str(spelling)):
            words[word] += count
    return words
