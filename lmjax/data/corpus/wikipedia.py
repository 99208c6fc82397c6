"""Reads the running text of the articles in a MediaWiki XML dump."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

from lmjax.common.errors import UserError, require
from lmjax.data.files import File
from lmjax.data.reading import SkipReason
from lmjax.data.text_files import read_text_blocks
from lmjax.data.xml_text import xml_events

NON_ARTICLES = SkipReason("non_article_pages", "redirects and other pages that are not articles")

_MEDIA_NAMESPACE_KEYS = ("6", "14")  # These are MediaWiki's numbers for files and for categories.
_MEDIA_NAMESPACES = ("file", "image", "category")


@dataclass(frozen=True)
class Page:
    """An article as the dump has it. Rendering it is most of the work of reading a dump."""

    title: str
    markup: str
    media: Collection[str]
    """The dump's names for the namespaces of files and categories, whose links are not part of the text."""

    def __len__(self) -> int:
        return len(self.markup)

    def paragraphs(self) -> list[str]:
        """Returns the article's prose, without its markup."""
        from lmjax.data.corpus.wikitext import render_paragraphs  # Only a dump needs its parser, mwparserfromhell.

        return render_paragraphs(self.markup, self.media)


def read_articles(path: File, encoding: str | None = None) -> Iterator[tuple[str, list[str]]]:
    """Streams the title and paragraphs of each article."""
    for page in read_pages(path, encoding):
        if isinstance(page, Page):
            yield page.title, page.paragraphs()


def read_pages(path: File, encoding: str | None = None) -> Iterator[Page | SkipReason]:
    """Streams the pages of namespace 0 that are not redirects, and `NON_ARTICLES` in place of each other page."""
    media = set(_MEDIA_NAMESPACES)
    markup = ""
    for name, element in _elements(path, encoding):
        if name == "namespace" and element.get("key") in _MEDIA_NAMESPACE_KEYS:
            media.add((element.text or "").lower())
        elif name == "revision":
            markup = element.findtext("{*}text", "")
        elif name == "page":
            is_redirect = element.find("{*}redirect") is not None or markup[:9].upper() == "#REDIRECT"
            if element.findtext("{*}ns", "0").strip() == "0" and not is_redirect:
                yield Page(element.findtext("{*}title", "").strip(), markup, media)
            else:
                yield NON_ARTICLES
            markup = ""


def _elements(path: File, encoding: str | None) -> Iterator[tuple[str, ElementTree.Element]]:
    """Streams each element as it closes, with its bare name. Pages and revisions are then dropped, to bound memory."""
    try:
        events = xml_events(read_text_blocks(path, encoding), ("page", "revision"), path)
        for index, (opens, name, element) in enumerate(events):
            require(index > 0 or name == "mediawiki", f"{path} is not a MediaWiki dump: its root is <{name}>.")
            if not opens:
                yield name, element
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is not a whole MediaWiki XML dump ({error}). Download it again.") from error
