"""Tokenizes texts or pairs of texts into sequences that fit the encoder, by truncation or in sliding windows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from lmjax.tokenizers.encoding import Encoding, TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.truncation import leading_text
from lmjax.tokenizers.windows import sliding_windows

Texts = tuple[str, ...]
"""One text, or the two of a pair."""


def tokenize_with_truncation(examples: Sequence[Texts], tokenizer: Tokenizer, max_length: int) -> list[TokenSequence]:
    """Returns one sequence of at most `max_length` tokens for each text or pair."""
    # A very long text is shortened first, so that no time is spent on tokens that would be dropped.
    shortened = []
    for texts in examples:
        shortened.append(tuple(leading_text(text, tokenizer, max_length) for text in texts))

    encoded = encode_pairs(shortened, tokenizer)
    sequences = []
    for texts, short_texts, (first, second) in zip(examples, shortened, encoded, strict=True):
        sequence = tokenizer.prepare_for_model(first, second, max_length)
        if short_texts != texts:
            sequence = replace(sequence, truncated=True)
        sequences.append(sequence)
    return sequences


def tokenize_in_windows(
    examples: Sequence[Texts], tokenizer: Tokenizer, max_length: int, overlap: int | None
) -> list[list[TokenSequence]]:
    """Returns as many sequences as each text or pair needs. Neighbouring ones share `overlap` tokens."""
    all_sequences = []
    for first, second in encode_pairs(examples, tokenizer):
        sequence = tokenizer.prepare_for_model(first, second, max_length)
        if not sequence.truncated:
            all_sequences.append([sequence])
        elif second is None:
            windows = sliding_windows(len(first.ids), tokenizer.max_text_tokens(max_length), overlap)
            all_sequences.append(
                [tokenizer.prepare_for_model(first[tokens], None, max_length) for tokens, _ in windows]
            )
        else:
            all_sequences.append(_pair_windows(first, second, tokenizer, max_length, overlap))
    return all_sequences


def encode_pairs(examples: Sequence[Texts], tokenizer: Tokenizer) -> Iterator[tuple[Encoding, Encoding | None]]:
    """Tokenizes all texts in one call, and streams each example's first encoding and its second, or None."""
    encodings = iter(tokenizer.encode(chain.from_iterable(examples)))
    for texts in examples:
        first = next(encodings)
        if len(texts) == 1:
            yield first, None
        else:
            yield first, next(encodings)


def _pair_windows(
    first: Encoding, second: Encoding, tokenizer: Tokenizer, max_length: int, overlap: int | None
) -> list[TokenSequence]:
    """Slides a window over the longer text. Each window has the start of the shorter one, in up to half its tokens."""
    shorter, longer = sorted([first, second], key=lambda encoding: len(encoding.ids))
    capacity = tokenizer.max_text_tokens(max_length, pair=True)
    kept = shorter[: capacity // 2]
    is_truncated = len(kept.ids) < len(shorter.ids)
    sequences = []
    for tokens, _ in sliding_windows(len(longer.ids), capacity - len(kept.ids), overlap):
        if longer is second:
            sequence = tokenizer.prepare_for_model(kept, longer[tokens], max_length)
        else:
            sequence = tokenizer.prepare_for_model(longer[tokens], kept, max_length)
        sequences.append(replace(sequence, truncated=is_truncated))
    return sequences
