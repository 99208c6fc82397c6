"""The ways in which people spell the tags of entities, such as `B-PER`, `PER-B`, `b_per`, `M-PER` and a bare `B`.

A tag has a role in its entity, and a type. The standard spelling is `O`, or the role B, I, E or S, a hyphen and the
type. One tag alone cannot tell whether `E-MAIL` is a type or the end of one, so a whole set of tags is judged at once.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lmjax.metrics.entities import Entity, Scheme, is_chunked, to_entities, to_tags

UNNAMED_TYPE = "ENTITY"
"""The type of the entities that the bare tags `B` and `I` mark."""

# BIOES's letters, and those that BMES, BILOU and BMEWO have in their place.
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S"}
_LETTER = f"(?P<letter>[{''.join(_ROLES)}{''.join(_ROLES).lower()}])"
_ROLE_FIRST = re.compile(rf"{_LETTER}[-_:.](?P<type>.+)")
_ROLE_LAST = re.compile(rf"(?P<type>.+)[-_:.]{_LETTER}")
_ROLE_ALONE = re.compile(_LETTER)
_OUTSIDE = ("O", "o", "0")


class TagSpelling(NamedTuple):
    """How each role is written, with `{}` in the type's place. By default it is IOB2."""

    outside: str = "O"
    begin: str = "B-{}"
    inside: str = "I-{}"
    end: str = "I-{}"
    single: str = "B-{}"

    @property
    def has_types(self) -> bool:
        return "{}" in self.begin

    def write(self, entities: Iterable[Entity], length: int) -> list[str]:
        """The tags of a sentence of `length` words."""
        templates = {"O": self.outside, "B": self.begin, "I": self.inside, "E": self.end, "S": self.single}
        scheme: Scheme = "bioes"
        if self.inside == "{}":  # Bare types need a role only to part two neighbours of one type.
            scheme = "iob1"
        return [templates[tag[0]].replace("{}", tag[2:]) for tag in to_tags(entities, length, scheme)]


class _Parts(NamedTuple):
    """A tag split into its role's letter and its type. `template` is the tag with `{}` in the type's place."""

    letter: str
    """The role's letter as it is written, in upper case."""
    type: str
    template: str


@dataclass(frozen=True, eq=False)
class TagSet:
    """What the tags of one file, or the labels of one model, mean."""

    standard: dict[str, str]
    """Each tag in the standard spelling. A tag without a role is inside an entity of its name."""
    with_role: frozenset[str]
    spelling: TagSpelling | None
    """It is None where no word is inside an entity, so that nothing shows it."""

    @classmethod
    def of(cls, tags: Iterable[str]) -> "TagSet":
        """Recognises the spelling. The tags may repeat."""
        distinct = list(dict.fromkeys(tags))
        outside = [tag for tag in _OUTSIDE if tag in distinct]
        inside = [tag for tag in distinct if tag not in (*outside, "_")]
        parts = _split_all(inside, has_outside=bool(outside))
        if parts and "_" in distinct:  # the empty cell of CoNLL's formats
            outside.append("_")

        standard = {tag: f"I-{tag}" for tag in distinct}
        standard |= {tag: f"{_ROLES[part.letter]}-{part.type}" for tag, part in parts.items()}
        standard |= dict.fromkeys(outside, "O")
        spelling = None
        if inside:
            has_bare_types = 2 * len(parts) <= len(inside)
            spelling = TagSpelling(begin="B-{}", inside="{}") if has_bare_types else _spelling_of(parts.values())
            spelling = spelling._replace(outside=next(iter(outside), "O"))
        return cls(standard, frozenset(parts), spelling)

    @classmethod
    def standard_only(cls, tags: Iterable[str]) -> "TagSet":
        """Takes the tags as they are, in the standard spelling, in which a trained model's labels are stored."""
        standard = {tag: tag for tag in tags}
        return cls(standard, frozenset(tag for tag in standard if is_chunked([tag])), None)

    @cached_property
    def types(self) -> set[str]:
        return {kind for tag in self.standard.values() for _, _, kind in to_entities([tag])}

    @property
    def has_outside(self) -> bool:
        return "O" in self.standard.values()

    @cached_property
    def has_only_roles(self) -> bool:
        """Whether each tag is outside or has a role, unlike parts of speech or bare types."""
        return all(map(self.marks_entities, self.standard))

    def marks_entities(self, tag: str) -> bool:
        """Whether a tag is outside or has a role."""
        return tag in self.with_role or self.standard.get(tag) == "O"

    def entities(self, tags: Iterable[str]) -> list[Entity]:
        """The entities in one sentence's tags."""
        return to_entities(self.standard[tag] for tag in tags)


def starts_with_role(tag: str) -> bool:
    """Whether a tag starts as `B-PER` does."""
    return bool(_ROLE_FIRST.fullmatch(tag))


def _split_all(tags: Collection[str], has_outside: bool) -> dict[str, _Parts]:
    """The parts of those tags that have a role, by the pattern that explains the most tags with the fewest types."""
    alone = _split(tags, _ROLE_ALONE)
    letters = {part.letter for part in alone.values()}
    is_whole_scheme = "B" in letters and (letters <= {"B", "I"} or bool(letters & {"E", "L"}))
    if len(alone) == len(tags) and is_whole_scheme and (has_outside or len(letters) > 1):
        return alone

    def fit(parts: dict[str, _Parts]) -> tuple[int, int]:
        return len(parts), -len({part.type for part in parts.values()})

    best = max(_split(tags, _ROLE_FIRST), _split(tags, _ROLE_LAST), key=fit)
    has_beginnings = any(part.letter == "B" for part in best.values())
    if 2 * len(best) > len(tags) and (has_outside or has_beginnings or is_chunked(tags)):
        return best
    # Among bare types, `B-CELL` is a type as well, unless `CELL` or `I-CELL` is there for it to begin.
    first = _split(tags, _ROLE_FIRST)
    continued = {*tags, *(part.type for part in first.values() if part.letter == "I")}
    begun = {part.type for part in first.values() if part.letter == "B"} & continued
    return {tag: part for tag, part in first.items() if part.type in begun}


def _split(tags: Iterable[str], pattern: re.Pattern[str]) -> dict[str, _Parts]:
    """The parts of the tags that fit a pattern, and whose letter the set as a whole uses as a role."""
    parts = {}
    for tag in tags:
        match = pattern.fullmatch(tag)
        if match and "type" in pattern.groupindex:
            template = tag[: match.start("type")] + "{}" + tag[match.end("type") :]
            parts[tag] = _Parts(match["letter"].upper(), match["type"], template)
        elif match:
            parts[tag] = _Parts(tag.upper(), UNNAMED_TYPE, tag)

    # An entity must begin before it ends, so `E-MAIL` and `M-PESA` with nothing that begins them are types.
    opened = {part.type for part in parts.values() if _ROLES[part.letter] in "BS" or part.letter == "I"}
    in_use = {"B", "I", "S", "U", "W"} | {part.letter for part in parts.values() if part.type in opened}
    if any(_ROLES[part.letter] == "S" for part in parts.values()):
        in_use |= {"E", "L"}
    return {tag: part for tag, part in parts.items() if part.letter in in_use}


def _spelling_of(parts: Collection[_Parts]) -> TagSpelling:
    """The spelling that these tags share. A role that none of them has is spelled after the others."""
    letters = {part.letter for part in parts}
    example = next(iter(parts))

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
    return TagSpelling("O", template("B"), template(inside), template(end), template(single))
