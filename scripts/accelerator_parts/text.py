"""Generated text, the same in every process."""

import itertools
from pathlib import Path

import numpy as np

from accelerator_parts.sizes import SIZES

_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprst" for vowel in "aeiou"]

FINETUNING_BATCH = 32
FINETUNING_RATE = 4e-5


def _words(count: int) -> list[str]:
    """Returns distinct words, the shortest first."""
    spellings = (parts for length in itertools.count(2) for parts in itertools.product(_SYLLABLES, repeat=length))
    return ["".join(parts) for parts in itertools.islice(spellings, count)]


def write_vocabulary(folder: Path, size: int) -> Path:
    """Writes a WordPiece vocabulary in which each word of the generated texts is one token."""
    path = folder / "vocab.txt"
    path.write_text("\n".join(_SPECIALS + _words(size - len(_SPECIALS))))
    return path


def _texts(lengths: np.ndarray, vocab_size: int) -> list[str]:
    """Returns texts of the given numbers of words, which are drawn by Zipf's law."""
    words = np.array(_words(vocab_size - len(_SPECIALS)))
    weights = 1 / np.arange(1, len(words) + 1)
    drawn = np.random.default_rng(0).choice(words, lengths.sum(), p=weights / weights.sum())
    return [" ".join(text.tolist()) for text in np.split(drawn, lengths.cumsum()[:-1])]


def paragraphs(vocab_size: int, device: str) -> list[str]:
    """Returns texts to embed. Most are short and a few are long, as an encyclopedia's paragraphs are."""
    sizes = SIZES[device]
    lengths = np.random.default_rng(0).exponential(sizes.longest_text / 4, sizes.texts)
    return _texts(lengths.clip(1, sizes.longest_text).astype(int), vocab_size)


def labelled_texts(vocab_size: int, device: str) -> list[tuple[str, int]]:
    """Returns examples for one turn of fine-tuning. Each batch has the same lengths, about those of MRPC's pairs."""
    lengths = np.tile(np.linspace(20, 82, FINETUNING_BATCH).astype(int), SIZES[device].steps)
    return [(text, number % 2) for number, text in enumerate(_texts(lengths, vocab_size))]


def write_corpus(folder: Path) -> Path:
    """Writes documents that any model begins to learn in a few steps: each draws on the two words of its topic."""
    random = np.random.default_rng(0)
    topics = random.choice(_words(3600), (8, 2), replace=False)

    def document(topic: np.ndarray) -> str:
        return "\n".join(" ".join(random.choice(topic, 8)) + "." for _ in range(20))

    path = folder / "corpus.txt"
    path.write_text("\n\n".join(document(topic) for topic in random.choice(topics, 80)))
    return path
