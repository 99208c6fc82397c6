"""Cuts a tagger's passage into windows, and puts the windows' logits together again as entities.

A unit is what gets one tag, which is usually a word. It is tagged at its first token, in the one window in which that
token has the most context.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import numpy as np

from lmjax.common.arrays import NamedArrays
from lmjax.common.probabilities import softmax
from lmjax.metrics.entities import Entity
from lmjax.tasks.base.task import Window
from lmjax.tasks.tagging.passages import Passage
from lmjax.tasks.tagging.tag_probabilities import crf_marginals
from lmjax.tasks.tagging.tag_vocabulary import TagVocabulary
from lmjax.tasks.tagging.units import Units
from lmjax.tasks.tagging.viterbi import viterbi
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.windows import sliding_windows


def passage_windows(
    passage: Passage, units: Units, tokenizer: Tokenizer, max_length: int, overlap: int | None
) -> Iterator[Window]:
    """Streams a passage's windows. Their feature "scored" is true at the tokens where a unit is tagged."""
    encoding = units.encoding
    unit_spans = units.words.spans
    is_tagged = np.diff(encoding.words, prepend=-1) > 0
    if passage.document:  # The units are the whole document's, of which only the passage's are tagged.
        unit_indices = encoding.words - passage.first_word
        is_tagged &= (unit_indices >= 0) & (unit_indices < passage.borders[-1])
        unit_spans = unit_spans - unit_spans[passage.first_word, 0]
    # Each token gets its unit's characters in the passage's text, where `decode_entities` finds them.
    encoding = replace(encoding, offsets=unit_spans[encoding.words].astype(np.int32))

    # `tokens` slices the text. `owned` slices, within that, the tokens that have the most context in this window.
    for tokens, owned in sliding_windows(len(encoding.ids), tokenizer.max_text_tokens(max_length), overlap):
        if passage.document and not is_tagged[tokens][owned].any():
            continue
        sequence = tokenizer.prepare_for_model(encoding[tokens], None, max_length)
        scored = np.zeros(len(sequence.ids), bool)
        after_opening_tokens = scored[tokenizer.template.opening :]  # This is a view, so it writes into `scored`.
        after_opening_tokens[owned] = is_tagged[tokens][owned]
        yield Window(sequence, NamedArrays(token={"scored": scored}))


def add_targets(windows: Sequence[Window], passage: Passage, label_ids: np.ndarray, crf: bool) -> list[Window]:
    """Returns the windows with each token's true label as the feature "tag", and with the features that a CRF needs."""
    is_border = np.zeros(len(label_ids) + 1, bool)
    is_border[list(_sentence_borders(passage, len(label_ids)))] = True
    labelled = []
    for window in windows:
        features = {**window.features.token, "tag": label_ids[window.text.words]}
        if crf:
            features |= _crf_features(window, is_border)
        labelled.append(Window(window.text, NamedArrays(token=features)))
    return labelled


def decode_entities(
    passage: Passage, windows: Sequence[Window], outputs: Sequence[NamedArrays], vocabulary: TagVocabulary
) -> list[tuple[Entity, float]]:
    """Returns the entities, in characters, that the best allowed sequence of labels for each sentence marks.

    Each has a score, which is the mean over its units of the probability of the unit's label, as in transformers.
    """
    window_logits = []
    unit_spans = []
    for window, output in zip(windows, outputs, strict=True):
        scored = window.features.token["scored"]
        window_logits.append(output.token["logits"][scored])
        unit_spans += window.text.offsets[scored].tolist()
    logits = np.concatenate(window_logits)
    transitions = np.where(vocabulary.may_follow, outputs[0].shared.get("transitions", 0.0), -np.inf)

    scored_entities = []
    for sentence_start, sentence_end in pairwise(_sentence_borders(passage, len(unit_spans))):
        sentence_logits = logits[sentence_start:sentence_end]
        label_ids = viterbi(sentence_logits, transitions)
        entities = vocabulary.to_entities(label_ids)
        if not entities:
            continue
        if "transitions" in outputs[0].shared:
            probabilities = crf_marginals(sentence_logits, transitions)
        else:
            probabilities = softmax(sentence_logits.astype(np.float64), axis=1)
        unit_scores = probabilities[np.arange(len(label_ids)), label_ids].tolist()
        spans = unit_spans[sentence_start:sentence_end]
        for start, end, label in entities:
            entity = (spans[start][0], spans[end - 1][1], label)
            scored_entities.append((entity, fmean(unit_scores[start:end])))
    return scored_entities


def _sentence_borders(passage: Passage, num_units: int) -> tuple[int, ...]:
    """Returns the index of each sentence's first unit, and then the number of units. A raw text is one sentence."""
    if passage.is_raw:
        return (0, num_units)
    return passage.borders


def _crf_features(window: Window, is_border: np.ndarray) -> dict[str, np.ndarray]:
    """Returns masks of the tokens that open and close each sentence, and of the first and last of each CRF chain.

    A chain is as much of a sentence as lies in this window.
    """
    scored = window.features.token["scored"]
    opens = scored & is_border[window.text.words]
    closes = scored & is_border[window.text.words + 1]
    rank = scored.cumsum()
    first = opens | (scored & (rank == 1))
    last = closes | (scored & (rank == rank[-1]))
    return {"opens": opens, "closes": closes, "first": first, "last": last}
