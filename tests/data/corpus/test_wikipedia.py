import re
import tracemalloc
from xml.sax.saxutils import escape

import pytest

from lmjax.common.errors import UserError
from lmjax.data.corpus.wikipedia import read_articles


def page(title, *revisions, namespace=0, extra=""):
    texts = "".join(f"<revision><text>{escape(markup)}</text></revision>" for markup in revisions)
    return f"<page><title>{title}</title><ns>{namespace}</ns>{extra}{texts}</page>\n"


@pytest.fixture
def dump(tmp_path):
    def dump(*parts):
        path = tmp_path / "dump.xml"
        text = f'<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">{"".join(parts)}</mediawiki>'
        path.write_text(text, encoding="utf-8")
        return path

    return dump


def test_only_the_last_revision_of_each_article_is_read(dump):
    path = dump(
        page("Kept", "Old.", "New."),
        page("Talk:Kept", "Chat.", namespace=1),
        page("Moved", "#WEITERLEITUNG [[Kept]]", extra='<redirect title="Kept"/>'),
        page("Also moved", "#redirect [[Kept]]"),
        page("Empty"),
    )
    assert list(read_articles(path)) == [("Kept", ["New."]), ("Empty", [])]


@pytest.mark.parametrize(
    ("markup", "paragraphs"),
    [
        ("'''Bold''', ''italic'' and '''''both'''''.", ["Bold, italic and both."]),
        ("[[Cat]]s, [[Dog|hounds]] and [[Alien: Covenant]].", ["Cats, hounds and Alien: Covenant."]),
        ("See [https://example.org the site][https://example.org].", ["See the site."]),
        ("A.<ref name=a/> B.<ref>{{cite|x}} <i>y</i></ref><!-- z --> C.<ref>w</ref>", ["A. B. C."]),
        ("{{Infobox|a={{b|c}}\n|d=\n* e}}\nText.", ["Text."]),
        ("Paris ({{IPA|pari}}) is {{convert|5|km|mi}} from {{lang|fr|Orly}}.", ["Paris is 5 km from Orly."]),
        ("[[File:a.jpg|thumb|A [[cat]] ''asleep]]Text.\n[[Category:Cats]]\n[[de:Katze]]", ["Text."]),
        ("One.\n{|\n|a\n{|\n|b\n|}\ncell\n|}\nTwo.\n{|\n|c\n|}\nThree.", ["One.", "Two.", "Three."]),
        ("One\nline.\n\nTwo.\n== Part ==\n* item\n# {{a|{{b}}}} step\nThree.", ["One line.", "Two.", "Three."]),
        ("H<sub>2</sub>O&nbsp;&amp; salt<br/>mix <math>x^2</math>.__NOTOC__", ["H2O & salt mix."]),
    ],
)
def test_markup_becomes_running_text(dump, markup, paragraphs):
    assert list(read_articles(dump(page("A", markup)))) == [("A", paragraphs)]


def test_file_and_category_links_are_known_by_the_dumps_own_names(dump):
    names = '<namespace key="6">Datei</namespace><namespace key="14">Kategorie</namespace>'
    markup = "[[Datei:a.pdf|mini|Eins]][[Bild:b.png|Zwei]]Text.[[Kategorie:Tier]]"
    path = dump(f"<siteinfo><namespaces>{names}</namespaces></siteinfo>", page("A", markup))
    assert list(read_articles(path)) == [("A", ["Text."])]


def test_a_dump_cut_short_is_named(dump):
    path = dump(page("A", "Text."))
    path.write_bytes(path.read_bytes()[:-15])
    with pytest.raises(UserError, match=r"dump\.xml is not a whole MediaWiki XML dump"):
        list(read_articles(path))


def test_other_xml_is_refused(tmp_path):
    (tmp_path / "feed.xml").write_text("<feed><page/></feed>")
    with pytest.raises(UserError, match=r"feed\.xml is not a MediaWiki dump"):
        list(read_articles(tmp_path / "feed.xml"))


def test_a_dump_streams(dump):
    path = dump(page("Talk", "word " * 2000, namespace=1) * 500, page("Long history", *["word " * 2000] * 500))
    tracemalloc.start()
    try:
        titles = [title for title, _ in read_articles(path)]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert titles == ["Long history"]
    assert peak < path.stat().st_size / 3


def test_the_sample_dump_gives_its_articles_without_markup(shared):
    articles = dict(read_articles(next((shared / "wikipedia_xml").glob("*.bz2"))))
    text = "\n".join(paragraph for paragraphs in articles.values() for paragraph in paragraphs)
    assert len(articles) == 106
    assert articles["Anarchism"][0].startswith("Anarchism is a political philosophy that advocates self-governed")
    assert re.findall(r"\{\{|\}\}|\[\[|\]\]|</?ref|'''|thumb\||&nbsp;|==", text) == []
