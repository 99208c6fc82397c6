"""The features and the decoding of coreference by span ranking (Lee et al. 2017).

The head, `AntecedentHead`, reads one document in each row of a batch, and gives three outputs:

- "mentions": a logit for each first word and each width, that this span is a mention.
- "spans": the best spans in the text's order, as indices into the flattened "mentions".
- "links": for each pair of those spans, a logit that the second is the first one's antecedent. Having none scores 0.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Int

from lmjax.common.arrays import NamedArrays
from lmjax.data.formats import Span
from lmjax.tasks.base.task import Window
from lmjax.tokenizers.encoding import Encoding, TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer

Clusters = Sequence[Sequence[Span]]
"""For each thing that a document mentions, its mentions as ranges of words."""

_MAX_PART_WORDS = 6000  # Every kept span is scored against every other, so a longer document is read in parts.


def document_windows(
    words: Sequence[str], true_clusters: Clusters | None, tokenizer: Tokenizer, max_length: int, max_width: int
) -> Iterator[Window]:
    """Streams a window for the document, or for each part of a very long one.

    The features for tokens have an entry for each word instead, and are padded to the number of tokens. "first" and
    "last" are the positions of the word's first and last token, "spelling" is a hash of the word, and "clusters" holds
    the targets. The window's feature "word" is the index of its first word in the document.
    """
    num_parts = math.ceil(len(words) / _MAX_PART_WORDS)
    borders = [len(words) * part // max(num_parts, 1) for part in range(num_parts + 1)]
    for start, end in pairwise(borders):
        part_words = words[start:end]
        (encoding,) = tokenizer.encode_words([part_words])
        sequence = _join_pieces(encoding, tokenizer, max_length, is_part=num_parts > 1)
        features = _word_features(part_words, sequence)
        if true_clusters is not None:
            features["clusters"] = _cluster_ids(true_clusters, (start, end), len(sequence.ids), max_width)
        yield Window(sequence, NamedArrays(token=features, segment={"word": np.int32(start)}))


def decode_clusters(output: NamedArrays, max_width: int) -> list[list[Span]]:
    """Returns a window's clusters. Each mention joins its best antecedent, if that scores better than having none."""
    mentions = _choose_mentions(output, max_width)
    in_text_order = sorted(mentions)
    clusters: list[list[Span]] = []
    cluster_of_mention: list[list[Span]] = []
    for rank, index in enumerate(in_text_order):
        links = output.segment["links"][index, in_text_order[:rank]]
        if rank > 0 and links.max() > 0:
            cluster = cluster_of_mention[links.argmax()]
        else:
            cluster = []
            clusters.append(cluster)
        cluster.append(mentions[index])
        cluster_of_mention.append(cluster)
    return clusters


def _choose_mentions(output: NamedArrays, max_width: int) -> dict[int, Span]:
    """Returns the predicted mentions by their index in "spans". Of two that cross, the likelier is kept."""
    logits = output.token["mentions"].reshape(-1)
    spans = output.segment["spans"]
    likely = [index for index, span in enumerate(spans) if span < len(logits) and logits[span] > 0]
    mentions: dict[int, Span] = {}
    for index in sorted(likely, key=lambda index: -logits[spans[index]]):
        start, further_words = divmod(int(spans[index]), max_width)
        mention = (start, start + further_words + 1)
        if not any(_cross(mention, other) for other in mentions.values()):
            mentions[index] = mention
    return mentions


def _cross(first: Span, second: Span) -> bool:
    """Returns whether two spans overlap without one lying inside the other."""
    return first[0] < second[0] < first[1] < second[1] or second[0] < first[0] < second[1] < first[1]


def _word_features(words: Sequence[str], sequence: TokenSequence) -> dict[str, np.ndarray]:
    text_positions = np.flatnonzero(sequence.words >= 0)
    word_of_token = sequence.words[text_positions]
    word_indices = np.arange(len(words))
    by_word = {
        "first": text_positions[np.searchsorted(word_of_token, word_indices)],
        "last": text_positions[np.searchsorted(word_of_token, word_indices, side="right") - 1],
        "spelling": np.array([_positive_hash(word.lower()) for word in words]),
    }
    padding = (0, len(sequence.ids) - len(words))
    return {name: np.pad(values.astype(np.int32), padding) for name, values in by_word.items()}


def _positive_hash(word: str) -> int:
    """Returns a hash that fits int32 and is never 0, which stands for padding."""
    return (zlib.crc32(word.encode(errors="replace")) >> 2) | 1


def _cluster_ids(clusters: Clusters, part: Span, length: int, max_width: int) -> Int[np.ndarray, "word width"]:
    """Returns the number of each span's cluster, counted from 1, or 0 if the span is no mention."""
    part_start, part_end = part
    cluster_ids = np.zeros((length, max_width), np.int16)
    for cluster_id, cluster in enumerate(clusters, 1):
        for start, end in cluster:
            if part_start <= start and end <= part_end and end - start <= max_width:
                cluster_ids[start - part_start, end - start - 1] = cluster_id
    return cluster_ids


def _join_pieces(encoding: Encoding, tokenizer: Tokenizer, max_length: int, is_part: bool) -> TokenSequence:
    """Cuts the tokens into pieces of `max_length`, each with its own special tokens, and concatenates those."""
    capacity = tokenizer.max_text_tokens(max_length)
    pieces = []
    for start in range(0, len(encoding.ids), capacity):
        pieces.append(tokenizer.prepare_for_model(encoding[start : start + capacity], None, max_length))
    arrays = {}
    for name, value in vars(pieces[0]).items():
        if isinstance(value, np.ndarray):
            arrays[name] = np.concatenate([getattr(piece, name) for piece in pieces])
    return TokenSequence(**arrays, truncated=is_part)
