"""Turns a label's name, as a program or a spreadsheet spells it, into words that an encoder can read."""

import re
import string

_SEPARATORS = re.compile(r"[_/\\|:>]+|(?<!\d)[.-]|[.-](?!\d)")
"""What joins the words of an identifier. A dot or a hyphen between two digits belongs to the number."""

_EMPTY_WORDS = frozenset(
    "label class category cluster group topic type intent tag id true false yes no none null nan".split()
)
"""Words that tell nothing of a text when a name has no others."""


def label_as_text(label: str) -> str | None:
    """Returns a label's name in plain words, or None if the name says nothing about the texts that have it.

    `card_arrival`, `CardArrival` and `CARD-ARRIVAL` all give "card arrival". `3`, `LABEL_1`, `B` and `yes` give None.
    """
    name = label.strip().removeprefix("__label__")
    if " " in name:
        # A person wrote this, so its capitals and punctuation are meant.
        words = name.replace("_", " ").split()
    else:
        identifier = name.lower() if name.isupper() else name
        words = [word for part in _SEPARATORS.sub(" ", identifier).split() for word in _split_camel_case(part)]
    if all(map(_says_nothing, words)):
        return None
    return " ".join(words)


def _split_camel_case(part: str) -> list[str]:
    """Splits `lostATMCard` into "lost", "ATM" and "card"."""
    starts = [0]
    for index in range(1, len(part)):
        follows_lowercase = part[index - 1].islower()
        ends_acronym = part[index - 1].isupper() and len(part) > index + 2 and part[index + 1 : index + 3].islower()
        if part[index].isupper() and (follows_lowercase or ends_acronym):
            starts.append(index)
    if len(starts) == 1:
        return [part]
    words = [part[start:end] for start, end in zip(starts, [*starts[1:], len(part)], strict=True)]
    return [word.lower() if word.istitle() else word for word in words]


def _says_nothing(word: str) -> bool:
    stem = word.strip(string.digits).lower()
    has_letters = any(character.isalpha() for character in stem)
    # In a script without capitals, such as Chinese, one character can be a word.
    is_one_letter = len(stem) == 1 and stem.islower()
    return not has_letters or is_one_letter or stem in _EMPTY_WORDS
