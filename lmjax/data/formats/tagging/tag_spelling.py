"""Recognises the ways in which people spell the tags of entities, such as B-PER, PER-B, b_per, M-PER and a bare B.

A tag has a role in its entity (begin, inside, end or single), and a type. The standard spelling is O, or the role B, I,
E or S, a hyphen and the type. One tag alone cannot tell whether E-MAIL is a type or the end of one, so a whole set of
tags is judged at once.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lmjax.metrics.entities import Entity, Scheme, is_chunked, to_entities, to_tags

UNNAMED_TYPE = "ENTITY"
"""The type of the entities that have the bare tags B and I."""

# BIOES's letters, and those that BMES, BILOU and BMEWO have in their place.
_ROLE_BY_LETTER = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S"}
_LETTERS = "".join(_ROLE_BY_LETTER)
_LETTER = f"(?P<letter>[{_LETTERS}{_LETTERS.lower()}])"
_ROLE_FIRST = re.compile(rf"{_LETTER}[-_:.](?P<type>.+)")
_ROLE_LAST = re.compile(rf"(?P<type>.+)[-_:.]{_LETTER}")
_ROLE_ALONE = re.compile(_LETTER)
_OUTSIDE_TAGS = ("O", "o", "0")


class TagSpelling(NamedTuple):
    """How each role is written, with {} in the type's place. The default is IOB2."""

    outside: str = "O"
    begin: str = "B-{}"
    inside: str = "I-{}"
    end: str = "I-{}"
    single: str = "B-{}"

    @property
    def has_types(self) -> bool:
        """Whether the tags name a type, unlike a bare B and I."""
        return "{}" in self.begin

    def write(self, entities: Iterable[Entity], length: int) -> list[str]:
        """Returns the tags of a sentence of `length` words that has these entities."""
        templates = {"O": self.outside, "B": self.begin, "I": self.inside, "E": self.end, "S": self.single}
        scheme: Scheme = "bioes"
        if self.inside == "{}":  # Bare types need a role only to separate two neighbours of one type.
            scheme = "iob1"
        return [templates[tag[0]].replace("{}", tag[2:]) for tag in to_tags(entities, length, scheme)]


class _ParsedTag(NamedTuple):
    letter: str
    """The role's letter as it is written, in upper case."""
    type: str
    template: str
    """The tag with {} in the type's place."""

    @property
    def role(self) -> str:
        return _ROLE_BY_LETTER[self.letter]


@dataclass(frozen=True, eq=False)
class TagSet:
    """What the tags of one file, or the labels of one model, mean."""

    standard: dict[str, str]
    """The standard spelling of each tag. A tag without a role, such as PER, counts as I-PER."""
    with_role: frozenset[str]
    """The tags that spell a role, as B-PER does and a bare PER does not."""
    spelling: TagSpelling | None
    """How the tags are spelled, or None if all of them mean O, so that no spelling can be seen."""

    @classmethod
    def of(cls, tags: Iterable[str]) -> "TagSet":
        """Returns the set of these tags, with their spelling recognised. The tags may repeat."""
        distinct = list(dict.fromkeys(tags))
        outside_tags = [tag for tag in _OUTSIDE_TAGS if tag in distinct]
        entity_tags = [tag for tag in distinct if tag not in (*outside_tags, "_")]
        parsed = _unify_type_case(_parse_tags(entity_tags, has_outside=bool(outside_tags)))
        if parsed and "_" in distinct:  # It is the empty cell of CoNLL's formats.
            outside_tags.append("_")

        standard = {tag: f"I-{tag}" for tag in distinct}
        standard |= {tag: f"{parts.role}-{parts.type}" for tag, parts in parsed.items()}
        standard |= dict.fromkeys(outside_tags, "O")
        if not entity_tags:
            return cls(standard, frozenset(parsed), None)

        spelling = TagSpelling(begin="B-{}", inside="{}")
        if 2 * len(parsed) > len(entity_tags):
            spelling = _shared_spelling(parsed.values())
        if outside_tags:
            spelling = spelling._replace(outside=outside_tags[0])
        return cls(standard, frozenset(parsed), spelling)

    @classmethod
    def standard_only(cls, tags: Iterable[str]) -> "TagSet":
        """Returns the set of tags that already have the standard spelling, as a trained model's labels do."""
        standard = {tag: tag for tag in tags}
        return cls(standard, frozenset(tag for tag in standard if is_chunked([tag])), None)

    @cached_property
    def types(self) -> set[str]:
        """The entity types that the tags name."""
        types: set[str] = set()
        for tag in self.standard.values():
            types.update(entity_type for _, _, entity_type in to_entities([tag]))
        return types

    @property
    def has_outside(self) -> bool:
        """Whether some tag stands for a word outside any entity."""
        return "O" in self.standard.values()

    @cached_property
    def has_only_roles(self) -> bool:
        """Whether each tag means O or has a role, as B-PER has, unlike parts of speech or bare types."""
        return all(map(self.is_entity_tag, self.standard))

    def is_entity_tag(self, tag: str) -> bool:
        """Returns whether a tag belongs to a scheme for entities: it means O, or has a role, as B-PER has."""
        return tag in self.with_role or self.standard.get(tag) == "O"

    def entities(self, tags: Iterable[str]) -> list[Entity]:
        """Returns the entities in one sentence's tags."""
        return to_entities(self.standard[tag] for tag in tags)


def starts_with_role(tag: str) -> bool:
    """Returns whether a tag starts with a role, as B-PER does."""
    return bool(_ROLE_FIRST.fullmatch(tag))


def _parse_tags(tags: Collection[str], has_outside: bool) -> dict[str, _ParsedTag]:
    """Parses the tags that have a role, by the pattern that explains the most tags with the fewest types."""
    bare_roles = _parse_with_pattern(tags, _ROLE_ALONE)
    letters = {parts.letter for parts in bare_roles.values()}
    is_whole_scheme = "B" in letters and (letters <= {"B", "I"} or bool(letters & {"E", "L"}))
    if len(bare_roles) == len(tags) and is_whole_scheme and (has_outside or len(letters) > 1):
        return bare_roles

    role_first = _parse_with_pattern(tags, _ROLE_FIRST)
    role_last = _parse_with_pattern(tags, _ROLE_LAST)
    best = max(role_first, role_last, key=_explanation_score)
    has_beginnings = any(parts.letter == "B" for parts in best.values())
    if 2 * len(best) > len(tags) and (has_outside or has_beginnings or is_chunked(tags)):
        return best

    # Among bare types, B-CELL is a type as well, unless CELL or I-CELL is there for it to begin.
    begun_types = {parts.type for parts in role_first.values() if parts.letter == "B"}
    continued_types = {parts.type for parts in role_first.values() if parts.letter == "I"}.union(tags)
    types_with_roles = begun_types & continued_types
    return {tag: parts for tag, parts in role_first.items() if parts.type in types_with_roles}


def _explanation_score(parsed: dict[str, _ParsedTag]) -> tuple[int, int]:
    num_types = len({parts.type for parts in parsed.values()})
    return len(parsed), -num_types


def _parse_with_pattern(tags: Iterable[str], pattern: re.Pattern[str]) -> dict[str, _ParsedTag]:
    """Parses the tags that fit a pattern, and whose letter the set as a whole uses as a role."""
    parsed = {}
    for tag in tags:
        match = pattern.fullmatch(tag)
        if match and "type" in pattern.groupindex:
            template = tag[: match.start("type")] + "{}" + tag[match.end("type") :]
            parsed[tag] = _ParsedTag(match["letter"].upper(), match["type"], template)
        elif match:
            parsed[tag] = _ParsedTag(tag.upper(), UNNAMED_TYPE, tag)

    # An entity must begin before it ends, so E-MAIL and M-PESA are types unless something begins a MAIL or a PESA.
    opening_letters = {"B", "I", "S", "U", "W"}
    opened_types = {parts.type for parts in parsed.values() if parts.letter in opening_letters}
    role_letters = opening_letters | {parts.letter for parts in parsed.values() if parts.type in opened_types}
    if any(parts.role == "S" for parts in parsed.values()):
        role_letters |= {"E", "L"}
    return {tag: parts for tag, parts in parsed.items() if parts.letter in role_letters}


def _unify_type_case(parsed: dict[str, _ParsedTag]) -> dict[str, _ParsedTag]:
    """Gives each type the letter case that it has in a B or S tag, so that I-per continues B-PER."""
    begun_types = {parts.type for parts in parsed.values() if parts.role in ("B", "S")}
    begun_by_key = {entity_type.casefold(): entity_type for entity_type in sorted(begun_types, reverse=True)}
    unified = {}
    for tag, parts in parsed.items():
        if parts.type not in begun_types:
            parts = parts._replace(type=begun_by_key.get(parts.type.casefold(), parts.type))
        unified[tag] = parts
    return unified


def _shared_spelling(parsed: Collection[_ParsedTag]) -> TagSpelling:
    """Returns the spelling that the tags share. A role that none of them has is spelled like the others."""
    letters = {parts.letter for parts in parsed}
    example = next(iter(parsed))

    def template(letter: str) -> str:
        if example.template.islower():
            return example.template.replace(example.letter.lower(), letter.lower())
        return example.template.replace(example.letter, letter)

    inside = "M" if "M" in letters else "I"
    if letters & {"L", "U"}:
        end, single = "L", "U"
    elif "W" in letters:
        end, single = "E", "W"
    elif letters & {"E", "S"}:
        end, single = "E", "S"
    else:
        end, single = inside, "B"
    return TagSpelling(begin=template("B"), inside=template(inside), end=template(end), single=template(single))
