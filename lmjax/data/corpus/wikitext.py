"""Turns the wiki markup of a MediaWiki article into plain paragraphs."""

import re
from collections.abc import Collection

import mwparserfromhell
from mwparserfromhell.nodes import ExternalLink, HTMLEntity, Node, Tag, Template, Text, Wikilink
from mwparserfromhell.wikicode import Wikicode

_MEDIA_FILE = re.compile(r"\.(jpe?g|png|gif|svg|tiff?|og[agv]|webm)$", re.IGNORECASE)
_OTHER_LANGUAGE = re.compile(r"([a-z]{2,3}(-[a-z]+)*|simple):")
_HIDDEN_TAGS = frozenset(
    {"ref", "references", "table", "gallery", "imagemap", "timeline", "graph", "score", "hiero", "includeonly"}
    | {"math", "chem", "ce", "source", "syntaxhighlight", "pre", "mapframe", "ol", "ul", "dl"}
)
_WORD_TEMPLATES = ("lang", "transl", "nowrap", "nobr", "small", "sic")
_UNIT_TEMPLATES = ("convert", "cvt")
_RANGE_WORDS = ("to", "and", "or", "by", "x", "-", "\N{EN DASH}")
# Unbalanced quote marks make the parser give up on the link or table around them, so they go first.
_NOISE = re.compile(r"<!--.*?(?:-->|\Z)|'{5}|'{2,3}(?!')|__[A-Z]+__", re.DOTALL)
# Footnotes, templates, tables and list items take most of the parser's time and yield no text. Those with nothing
# nested in them are removed beforehand.
_SHORTCUTS = [
    (re.compile(r"<ref\b[^<>]*/>|<ref\b[^<>]*>[^<]*</ref>"), ""),
    (re.compile(rf"\{{\{{(?!\s*(?i:{'|'.join(_WORD_TEMPLATES + _UNIT_TEMPLATES)})\s*\|)[^{{}}]*\}}\}}"), ""),
    (re.compile(r"\n\{\|.*(?:\n(?![ :]*\{\||\s*\|\}).*)*+\n\|\}(?!\})"), "\n"),
    (re.compile(r"\n\*[^{}<>\n]*(?=\n)"), "\n*"),
]
_NOT_PROSE = ("*", "#", ":", ";", "=", "|", "!", "{|", "----")
# Removed markup leaves empty parentheses, and stray spaces and punctuation.
_LEFTOVERS = re.compile(r" ?\([ ,;]*\)|(?<=\()[ ,;]+|(?<![ ,;])[ ,;]++(?=\))| (?=[,.;](?: |$))")


def render_paragraphs(markup: str, media: Collection[str]) -> list[str]:
    """Returns an article's prose. Links into the `media` namespaces, such as files and categories, are left out."""
    markup = _NOISE.sub("", markup)
    for pattern, replacement in _SHORTCUTS:
        markup = pattern.sub(replacement, markup)
    text = _render(mwparserfromhell.parse(markup, skip_style_tags=True), media)
    prose = "\n".join(_keep_if_prose(line.strip()) for line in text.split("\n"))
    paragraphs = (_LEFTOVERS.sub("", " ".join(block.split())).strip() for block in prose.split("\n\n"))
    return [paragraph for paragraph in paragraphs if any(map(str.isalpha, paragraph))]


def _keep_if_prose(line: str) -> str:
    """Blanks a heading, a list's item or a table's row, which then also ends the paragraph before it."""
    if line.startswith(_NOT_PROSE):
        return ""
    return line


def _render(code: Wikicode, media: Collection[str]) -> str:
    return "".join(_render_node(node, media) for node in code.nodes)


def _render_node(node: Node, media: Collection[str]) -> str:
    match node:
        case Text():
            return node.value
        case HTMLEntity():
            return node.normalize().encode(errors="ignore").decode()  # "&#xD800;" names no character
        case Wikilink():
            return _render_wikilink(node, media)
        case ExternalLink() if node.title:
            return _render(node.title, media)
        case ExternalLink() if not node.brackets:
            return str(node.url)
        case Template():
            return " ".join(_render(value, media).strip() for value in _shown_arguments(node))
        case Tag():
            return _render_tag(node, media)
    return ""


def _render_wikilink(link: Wikilink, media: Collection[str]) -> str:
    target = str(link.title).strip()
    namespace, colon, _ = target.partition(":")
    if colon and (namespace.strip().lower() in media or _MEDIA_FILE.search(target)):
        return ""
    if link.text:
        return _render(link.text, media)
    if _OTHER_LANGUAGE.match(target):
        return ""
    return _render(link.title, media).lstrip(":")


def _render_tag(tag: Tag, media: Collection[str]) -> str:
    name = str(tag.tag).lower()
    if name in _HIDDEN_TAGS:
        return ""
    if not tag.self_closing:
        return _render(tag.contents, media)
    if tag.wiki_markup:
        return tag.wiki_markup
    return " " if name == "br" else ""


def _shown_arguments(template: Template) -> list[Wikicode]:
    """Returns the arguments that are words of the sentence around a template. Most templates have none."""
    values = [parameter.value for parameter in template.params if not parameter.showkey]
    name = str(template.name).strip().lower()
    if name in _WORD_TEMPLATES:
        return values[-1:]
    if name not in _UNIT_TEMPLATES:
        return []
    if len(values) > 3 and values[1].strip() in _RANGE_WORDS:
        return values[:4]
    return values[:2]
