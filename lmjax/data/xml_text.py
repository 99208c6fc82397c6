"""Streams the XML in users' files, within the limits."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any
from xml.etree.ElementTree import Element, XMLPullParser

from lmjax.io import limits


def xml_events(pieces: Iterable[str], records: Collection[str], where: object) -> Iterator[tuple[bool, str, Element]]:
    """Whether an element opens or closes, its bare name, and the element. Those named in `records` are then dropped.

    Text that is no XML raises `ParseError`.
    """
    parser: Any = XMLPullParser(("start", "end"))
    parents: list[Element] = []
    held = 0
    for piece in pieces:
        limits.check("field", held, where, f"the length of one <{min(records)}>")
        parser.feed(piece)
        held += len(piece)
        for event, element in parser.read_events():
            name = element.tag.rpartition("}")[2]
            if event == "start":
                parents.append(element)
                limits.check("nesting", len(parents), where, "the XML's nesting")
            else:
                parents.pop()
            yield event == "start", name, element
            if event == "end" and name in records and parents:
                parents[-1].remove(element)
                held = 0
    parser.close()
