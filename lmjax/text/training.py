"""Learns a vocabulary from a corpus. The same text and settings always give the same ids."""

import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Literal

import numpy as np
import sentencepiece
from tokenizers import models, pre_tokenizers, trainers

from lmjax.errors import require
from lmjax.settings import settings
from lmjax.signals import immediate_termination
from lmjax.text.offsets import without_surrogates
from lmjax.text.pipeline_tokenizer import PipelineTokenizer
from lmjax.text.pipelines import byte_pipeline, wordpiece_pipeline
from lmjax.text.sentencepiece_tokenizer import SentencePieceTokenizer
from lmjax.text.tokenizer import SPECIAL_NAMES, Tokenizer

_SPECIALS = list(SPECIAL_NAMES.values())
_SMALLEST = {"wordpiece": 16, "bpe": 256 + len(_SPECIALS), "sentencepiece": 16}
_COVERAGE = 0.9995
_NO_TEXT = "The corpus holds no text to train a tokenizer on."


@settings
class TokenizerConfig:
    """How text is split into tokens."""

    kind: Literal["wordpiece", "bpe", "sentencepiece"] = "wordpiece"
    """BERT's WordPiece, byte-level BPE, or SentencePiece's unigram model."""
    vocab_size: int = 30522
    """The most entries to learn, special tokens included."""
    lowercase: bool = True
    """Fold case; WordPiece then also strips accents."""
    path: str | None = None
    """Load the tokenizer from this file, folder or model instead of training one."""
    sample_mb: int = 200
    """Train on at most this many megabytes from the start of the corpus."""

    def __post_init__(self) -> None:
        require(
            self.vocab_size >= _SMALLEST[self.kind],
            f"--tokenizer.vocab_size must be at least {_SMALLEST[self.kind]} for {self.kind}, not {self.vocab_size}.",
        )
        require(self.path != "", "--tokenizer.path is empty: give a file, a folder or a model, or leave it out.")
        require(self.sample_mb >= 1, f"--tokenizer.sample_mb must be at least 1, not {self.sample_mb}.")


@immediate_termination()
def train_tokenizer(texts: Iterable[str], config: TokenizerConfig) -> Tokenizer:
    """Trains on paragraphs. A small corpus may give fewer than `config.vocab_size` entries."""
    train = {"wordpiece": _train_wordpiece, "bpe": _train_bpe, "sentencepiece": _train_sentencepiece}[config.kind]
    with tempfile.TemporaryFile() as file:
        return train(_Sample(texts, config.sample_mb * 10**6, file), config)


class _Sample:
    """The corpus's start, in a file. It is read here, because the trainers wrap or swallow what an iterator raises."""

    def __init__(self, texts: Iterable[str], room: int, file: IO[bytes]) -> None:
        self.file = file
        for text in filter(str.strip, texts):
            data = without_surrogates(text[:room]).encode()[:room]
            file.write(len(data).to_bytes(8) + data)
            if not (room := room - len(data)):
                break
        require(file.tell(), _NO_TEXT)

    def __iter__(self) -> Iterator[str]:
        self.file.seek(0)
        while size := self.file.read(8):
            yield self.file.read(int.from_bytes(size)).decode(errors="ignore")


def _count_characters(texts: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    rest = iter(texts)
    while some := list(islice(rest, 1000)):
        tally = np.bincount(np.frombuffer("".join(some).encode("utf-32-le"), np.int32))
        counts.update({chr(code): int(tally[code]) for code in np.flatnonzero(tally)})
    return counts


def _choose_alphabet(counts: Counter[str], vocab_size: int) -> list[str]:
    """The commonest characters: a 32nd of the vocabulary, or up to half where the script needs that many."""
    require(counts, _NO_TEXT)
    ranked = sorted(counts, key=lambda character: (-counts[character], character))
    needed = int(np.searchsorted(np.cumsum([counts[c] for c in ranked]), _COVERAGE * counts.total())) + 1
    return sorted(ranked[: min(max(needed, vocab_size // 32), (vocab_size - len(_SPECIALS)) // 2)])


def _train_wordpiece(sample: Iterable[str], config: TokenizerConfig) -> Tokenizer:
    pipeline = wordpiece_pipeline({}, config.lowercase)
    normalize, split = pipeline.normalizer.normalize_str, pipeline.pre_tokenizer.pre_tokenize_str
    counts: Counter[str] = Counter()
    for raw, count in _count_characters(sample).items():
        for character in "".join(normalize(raw).split()):
            counts[character] += count
    alphabet = _choose_alphabet(counts, config.vocab_size)
    # The trainer breaks ties between merges by id, and numbers "##x" in hash order unless it is given them first.
    continuations = [f"##{character}" for character in alphabet if len(split(normalize(f"a{character}"))) == 1]
    trainer = trainers.WordPieceTrainer(
        vocab_size=config.vocab_size,
        special_tokens=_SPECIALS + alphabet + continuations,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    pipeline.train_from_iterator(sample, trainer)
    vocab = pipeline.get_vocab(with_added_tokens=False)
    return PipelineTokenizer(wordpiece_pipeline(vocab, config.lowercase), SPECIAL_NAMES)


def _train_bpe(sample: Iterable[str], config: TokenizerConfig) -> Tokenizer:
    pipeline = byte_pipeline(models.BPE(), config.lowercase)
    trainer = trainers.BpeTrainer(
        vocab_size=config.vocab_size,
        special_tokens=_SPECIALS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pipeline.train_from_iterator(sample, trainer)
    return PipelineTokenizer(byte_pipeline(pipeline.model, config.lowercase), SPECIAL_NAMES)


def _train_sentencepiece(sample: Iterable[str], config: TokenizerConfig) -> Tokenizer:
    rule = "nmt_nfkc_cf" if config.lowercase else "nmt_nfkc"
    normalizer = sentencepiece.SentencePieceNormalizer(rule_name=rule, escape_whitespaces=False)
    counts = _count_characters(map(normalizer.Normalize, sample))
    characters = Counter({c: n for c, n in counts.items() if c.isprintable() and c != " "})
    # Counted words train in a fraction of running text's time and memory. The trainer skips very long ones.
    word = re.compile(f"[{re.escape(''.join(_choose_alphabet(characters, config.vocab_size)))}]{{1,512}}")
    words: Counter[str] = Counter()
    for text in sample:
        words.update(word.findall(normalizer.Normalize(text)))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.Train(
        sentence_iterator=(f"{text}\t{count}" for text, count in words.items()),
        input_format="tsv",
        model_writer=model,
        model_type="unigram",
        vocab_size=config.vocab_size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name=rule,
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
    return SentencePieceTokenizer(model.getvalue(), SPECIAL_NAMES)
