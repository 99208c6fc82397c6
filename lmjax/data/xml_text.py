"""Parses the XML in users' files as a stream, within the limits on size and nesting."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any
from xml.etree.ElementTree import Element, XMLPullParser

from lmjax.io import limits


def xml_events(
    chunks: Iterable[str], record_tags: Collection[str], where: object
) -> Iterator[tuple[bool, str, Element]]:
    """Yields `(is_start, tag, element)` wherever an element starts or ends. The tag is without its namespace.

    An element whose tag is in `record_tags` is dropped from the tree after its end, so that memory stays bounded.
    Text that is not XML raises `ParseError`.
    """
    parser: Any = XMLPullParser(("start", "end"))
    open_elements: list[Element] = []
    length_since_record = 0
    for chunk in chunks:
        # "field" names the limit on the length of one record.
        limits.check("field", length_since_record, where, f"the length of one <{min(record_tags)}>")
        parser.feed(chunk)
        length_since_record += len(chunk)
        for event, element in parser.read_events():
            tag = element.tag.rpartition("}")[2]
            if event == "start":
                open_elements.append(element)
                limits.check("nesting", len(open_elements), where, "the XML's nesting")
            else:
                open_elements.pop()
            yield event == "start", tag, element
            if event == "end" and tag in record_tags and open_elements:
                open_elements[-1].remove(element)
                length_since_record = 0
    parser.close()
