"""Rewrites a Winograd schema with a candidate in the pronoun's place, for a language model or as an NLI pair."""

import re

from lmjax.data.formats import Span
from lmjax.data.formats.coreference.winograd import Schema

_POSSESSIVE = re.compile(r"my|your|his|its|our|their|mine|yours|hers|ours|theirs", re.IGNORECASE)
_DETERMINER = re.compile(r"(The|An?|This|That|These|Those|My|Your|His|Her|Its|Our|Their|Some|All|Each|Every) ")
# "her" is an object, and not a possessive, before punctuation or a word that cannot continue a noun phrase.
_AFTER_AN_OBJECT = re.compile(
    r"\s*($|[.,;:!?)]|[\"”](\s|$)|(an?|the|this|that|some|any|his|her|their|it|and|or|but|because|so|if|when|while|as"
    r"|to|for|from|with|of|in|into|on|at|by|about|after|before|up|down|out|off|over|away|again|how|what|why)(?![\w-]))"
)
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bSt)(?<!\bMrs)[.!?]+[\"”]?(?=\s+[\"“]?[A-Z])|;")
_CONJUNCTION = re.compile(r"\b(because|but|and|so that|so|although|though|since|until|when|after|before|as|while|if) +")
_SUBJECT = re.compile(r"(I|you|he|she|it|we|they|there)\b")


def substitute_pronoun(schema: Schema, candidate: str) -> tuple[str, Span]:
    """Returns the text with the candidate in the pronoun's place, and the candidate's span without any added 's."""
    start, end = schema.pronoun
    before = schema.text[:start]
    pronoun = schema.text[start:end]
    after = schema.text[end:]

    # The published candidates are cut from the text as they stand: "Susan's", "a chair", "the tape."
    name = re.sub(r"(?<=[a-z]{3})\.$|['’]s$|(?<=s)['’]$", "", candidate.strip())
    name = re.sub(r"^(an?|An?) (?!few |lot |little )", "the ", name)
    starts_sentence = pronoun[:1].isupper() and (pronoun != "I" or not before)
    if starts_sentence:
        name = _capitalize(name)
    elif _DETERMINER.match(name):
        name = name[0].lower() + name[1:]
    return before + name + _possessive_ending(pronoun, name, after) + after, (start, start + len(name))


def nli_pairs(schema: Schema) -> list[tuple[str, str]]:
    """Returns for each candidate the text, and the pronoun's clause with the candidate in it, as in GLUE's WNLI."""
    start, end = _pronoun_clause(schema)
    pairs = []
    for candidate in schema.candidates:
        text, _ = substitute_pronoun(schema, candidate)
        added_length = len(text) - len(schema.text)
        hypothesis = text[start : end + added_length].strip().removesuffix(";")
        if hypothesis[-1:].isalnum():
            hypothesis += "."
        pairs.append((schema.text, _capitalize(hypothesis)))
    return pairs


def _capitalize(text: str) -> str:
    return text[:1].upper() + text[1:]


def _possessive_ending(pronoun: str, name: str, after: str) -> str:
    """Returns the 's or ' that a name needs in place of a possessive pronoun, and else an empty string."""
    is_possessive_her = pronoun.lower() == "her" and not _AFTER_AN_OBJECT.match(after)
    if not (is_possessive_her or _POSSESSIVE.fullmatch(pronoun)):
        return ""
    if pronoun.lower().startswith("their") and name.endswith("s"):
        return "'"
    return "'s"


def _pronoun_clause(schema: Schema) -> Span:
    """Returns the span of the pronoun's sentence, from the last conjunction before it that a new subject follows."""
    text = schema.text
    pronoun_start, pronoun_end = schema.pronoun
    sentence_ends = [match.end() for match in _SENTENCE_END.finditer(text)]
    start = max((end for end in sentence_ends if end <= pronoun_start), default=0)
    end = min((end for end in sentence_ends if end >= pronoun_end), default=len(text))
    is_object = text[pronoun_start:pronoun_end] in ("him", "them") or re.match(r"\s*[.,;!?]", text[pronoun_end:])
    for conjunction in _CONJUNCTION.finditer(text, start, pronoun_start):
        if conjunction.end() == pronoun_start:
            opens_clause = not is_object
        else:
            opens_clause = bool(_SUBJECT.match(text, conjunction.end()))
        if opens_clause:
            start = conjunction.end()
    return start, end
