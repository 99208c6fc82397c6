"""Turns a page of Natural Questions into windows, each with the question and one candidate for the long answer.

A candidate is a paragraph, a table or a list that lies inside no other. Each is read on its own and without its HTML
tags, so a window is never spent on markup or split between two candidates.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from jaxtyping import Int

from lmjax.common.arrays import NamedArrays
from lmjax.data.formats import Span
from lmjax.data.formats.question_answering.natural_questions import Annotation, Page
from lmjax.tasks.base.answer_spans import tokens_in_span
from lmjax.tasks.base.question_windows import WindowLimits, holds_answer, question_windows
from lmjax.tasks.base.task import Window
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.words import Words

ANSWER_TYPES = ("none", "long", "short", "yes", "no")
"""What a window may hold, in the order of the head's outputs."""
_NEGATIVES_PER_PAGE = 5  # Training reads this many candidates without the answer.
_STEM_LETTERS = 5  # Two forms of a word are taken to share this many first letters.
_MAX_CANDIDATE_RANK = 20


def training_annotation(page: Page) -> Annotation:
    """Returns the annotation to learn from: the fullest one, if enough annotators found an answer."""
    annotations = page.annotations or ()
    with_answer = [annotation for annotation in annotations if annotation.long]
    if not with_answer or len(with_answer) < min(len(annotations), 2):
        return Annotation(None, (), None)
    return max(with_answer, key=lambda annotation: bool(annotation.shorts or annotation.yes_no))


def answer_type(annotation: Annotation) -> str:
    """Returns the one of `ANSWER_TYPES` that an annotation gives."""
    if annotation.yes_no:
        return annotation.yes_no.lower()
    if annotation.shorts:
        return "short"
    if annotation.long:
        return "long"
    return "none"


def short_answer_span(annotation: Annotation) -> Span | None:
    """Returns the range of the page's words from the first short answer's start to the last one's end, or None."""
    if not annotation.shorts:
        return None
    return min(annotation.shorts)[0], max(annotation.shorts)[1]


def page_windows(page: Page, tokenizer: Tokenizer, limits: WindowLimits, training: bool) -> Iterator[Window]:
    """Streams the windows of a page's candidates. A token's entry in `words` is its word's index in the page.

    They have the features of `question_windows`, and three more: "kind" is the index of the window's answer type,
    "candidate" the index of its candidate, and "asked" marks the question's words that occur in the window's passage.
    """
    annotation = training_annotation(page)
    page_words = Words(page.text, page.offsets).strings
    question_words = Words.split(page.question).strings
    # A long answer that lies inside a candidate is learned as that candidate.
    has_answer = [bool(annotation.long and start <= annotation.long[0] < end) for start, end in page.candidates]

    for candidate in _choose_candidates(page, has_answer, training):
        start, end = page.candidates[candidate]
        text_indices = start + np.flatnonzero(~page.markup[start:end])
        # Most answers are in a page's first paragraphs, so the model is told the candidate's HTML tag and its rank.
        html_tag = page_words[start].strip("<>").lower() if page.markup[start] else "p"
        rank = min(candidate + 1, _MAX_CANDIDATE_RANK)
        prompt_words = [*question_words, ";", html_tag, str(rank)]
        question, passage = tokenizer.encode_words([prompt_words, [page_words[index] for index in text_indices]])
        passage = replace(passage, words=text_indices[passage.words].astype(np.int32))

        answer = None
        candidate_type = "none"
        if has_answer[candidate]:
            word_ranges = np.stack([passage.words, passage.words + 1], axis=1)
            answer = tokens_in_span(word_ranges, short_answer_span(annotation))
            candidate_type = answer_type(annotation)
        windows = question_windows(question, passage, answer, tokenizer, limits)
        if training and not has_answer[candidate]:
            windows = islice(windows, 1)

        for window in windows:
            window_type = candidate_type
            if candidate_type == "short" and not holds_answer(window):
                window_type = "long"
            token_features = {**window.features.token, "asked": _question_overlap(window, question_words, page_words)}
            window_features = {
                **window.features.segment,
                "kind": np.int32(ANSWER_TYPES.index(window_type)),
                "candidate": np.int32(candidate),
            }
            yield Window(window.text, NamedArrays(token_features, window_features))


def _choose_candidates(page: Page, has_answer: Sequence[bool], training: bool) -> list[int]:
    """Returns the indices of the candidates that hold text. Training takes only a few of those without the answer."""
    with_text = [index for index, (start, end) in enumerate(page.candidates) if not page.markup[start:end].all()]
    if not training:
        return with_text
    negatives = [index for index in with_text if not has_answer[index]]
    rng = np.random.default_rng(zlib.crc32(str(page.id).encode()))
    sampled_negatives = rng.permutation(negatives)[:_NEGATIVES_PER_PAGE]
    return [index for index in with_text if has_answer[index] or index in sampled_negatives]


def _question_overlap(
    window: Window, question_words: Sequence[str], page_words: Sequence[str]
) -> Int[np.ndarray, " token"]:
    """Marks each question word's first token: 2 if its stem is in the passage, and 1 if not. Other tokens get 0."""
    word_indices = window.text.words
    is_passage = window.features.token["passage"]
    passage_stems = {_stem(page_words[index]) for index in set(word_indices[is_passage].tolist())}
    starts_word = np.diff(word_indices, prepend=-1) > 0
    overlap = np.zeros(len(word_indices), np.int32)
    for position in np.flatnonzero(starts_word & ~is_passage):
        word_index = word_indices[position]
        if word_index < len(question_words):
            overlap[position] = 2 if _stem(question_words[word_index]) in passage_stems else 1
    return overlap


def _stem(word: str) -> str:
    return word[:_STEM_LETTERS].lower()
