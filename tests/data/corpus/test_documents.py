import gzip
import json
import re
import textwrap
import tracemalloc
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.data.corpus.documents import MAX_PARAGRAPH_CHARACTERS, CorpusOptions, read_documents
from lmjax.data.files import find_files

PROSE = [
    "The river rose through the night, and by morning the lower fields had gone under a sheet of brown water that "
    "carried fence posts and hay towards the bridge, where half the village stood and watched it pass.",
    "Nobody could remember a flood so early in the year, although the miller claimed that his grandfather had once "
    "rowed a boat from the church door to the inn and had been served there through an upstairs window.",
]


def documents(paths, **options):
    pairs = read_documents(paths, CorpusOptions(**options))
    return [[paragraph for _, paragraph in group] for _, group in groupby(pairs, key=lambda pair: pair[0])]


@pytest.fixture
def read(tmp_path):
    def read(text, name="corpus", **options):
        (tmp_path / name).write_bytes(text.encode(options.get("encoding", "utf-8")))
        return documents([tmp_path / name], **options)

    return read


@pytest.mark.parametrize("width", [40, 72, 100])
def test_hard_wrapped_lines_are_joined_into_the_paragraphs_of_one_document(read, width):
    assert read("\n\n".join(textwrap.fill(paragraph, width) for paragraph in PROSE)) == [PROSE]


def test_blank_lines_separate_documents_of_one_sentence_a_line(read):
    first = ["The river rose through the night.", "The fields were under water by six.", "Nobody had expected it."]
    second = ["The miller told an old story again.", '"We rowed to the inn," he claimed.']
    assert read("\n".join([*first, "", " ", *second])) == [first, second]


def test_unpunctuated_lines_of_uneven_length_are_not_joined(read):
    lines = [" ".join(PROSE[0].replace(",", "").split()[:count]) for count in (3, 18, 7, 5, 12, 9, 4, 14)]
    assert read("\n".join(lines)) == [lines]


def test_paragraphs_with_a_blank_line_after_each_are_one_document(read):
    assert read("\n\n".join(PROSE * 2)) == [PROSE * 2]


def test_wikitext_titles_start_documents_and_headings_do_not(read):
    text = " \n = A = \n \n One . \n = 1 and k = \n \n = = Part = = \n \n Two . \n \n = Bee = \n \n Three . \n"
    assert read(text) == [["= A =", "One .", "= 1 and k =", "= = Part = =", "Two ."], ["= Bee =", "Three ."]]


def test_the_lines_format_makes_each_line_a_document(read):
    assert read("one\u2028two\x85three\n\n four \r\nfive", format="lines") == [
        ["one\u2028two\x85three"],
        ["four"],
        ["five"],
    ]


def test_an_overlong_line_stays_one_document(read):
    long, short = read("word " * 100_000 + "\nend", format="lines")
    assert " ".join(long).split() == ["word"] * 100_000
    assert short == ["end"]


def test_text_without_spaces_is_cut_and_kept(read):
    [paragraphs] = read("字" * 50_000)
    assert "".join(paragraphs) == "字" * 50_000
    assert max(map(len, paragraphs)) <= MAX_PARAGRAPH_CHARACTERS


def test_each_json_record_is_a_document(read):
    text = '{"id": 1, "body": "One\u2028more.\\n\\n Two."}\n\n{"body": null}\n{"body": ""}\n{"body": "null"}'
    assert read(text, text_field="body") == [["One\u2028more.", "Two."], ["null"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": 2, "body": "b"}', r"no field 'text'. Its fields: 'id', 'body'.*`data\.text_field"),
        ('{"text": 7}', "the field 'text' is not a string"),
        ('{"text": "b', r"not valid JSON.*`data\.format"),
        ('["b"]', "not a JSON object"),
        ('{"text": "\\ud83d"}', "half of a character"),
    ],
)
def test_a_bad_record_is_named_by_file_and_line(read, line, message):
    with pytest.raises(UserError, match=f"corpus, line 3.*{message}"):
        read('{"text": "a"}\n\n' + line)


def test_wikiextractor_articles_keep_their_title_and_lose_their_tags(read):
    text = '<doc id="1" url="u" title="A">\nA\n\nR&amp;D.\nTwo.\n</doc>\n<doc id="2" url="u" title="B">\nB\n</doc>\n'
    assert read(text) == [["A", "R&D.", "Two."], ["B"]]


def test_a_dump_is_recognised_and_its_articles_start_with_their_title(read):
    page = "<page><title>Café</title><ns>0</ns><revision><text>A [[room]].</text></revision></page>"
    assert read(f'<?xml version="1.0"?>\n<mediawiki>{page * 2}</mediawiki>') == [["Café", "A room."]] * 2


def test_the_encoding_can_be_given(read):
    assert read("Привет, мир.", encoding="cp1251") == [["Привет, мир."]]


def test_files_of_different_formats_never_share_a_document(tmp_path):
    for name, text in {"a": "One.", "b": "Two.", "c": " \n", "d": '{"text": "Three."}'}.items():
        (tmp_path / name).write_text(text)
    assert list(read_documents(find_files(str(tmp_path), "data"))) == [(0, "One."), (1, "Two."), (2, "Three.")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "id,text\n1,a\n", r"a\.csv is a table.*`data\.format=lines"),
        ("a.TSV", "id\ttext\n1\ta\n", r"a\.TSV is a table"),
        ("a.json", '[\n  {"text": "a"}\n]', r"a\.json is a JSON array"),
        ("a.html", "<!DOCTYPE html>\n<p>a</p>", r"a\.html is XML or HTML"),
        ("a.htm", "One.<br>Two.", r"a\.htm is XML or HTML"),
        ("a.txt", f"<P>\n{PROSE[0] * 9}\n</P>", r"a\.txt is XML or HTML"),
        ("a.txt", 'See <a href="b">the <b>map</b></a>.', r"a\.txt is XML or HTML"),
        ("a.jsonl", '{"text": "<p>One.</p>"}', r"a\.jsonl: the field 'text' holds HTML.*`data\.format=jsonl"),
    ],
)
def test_structured_text_is_refused_unless_its_format_is_forced(read, name, text, message):
    with pytest.raises(UserError, match=message):
        read(text, name)
    assert read(text, name, format="lines") == [[line.strip()] for line in text.splitlines()]


def test_an_html_fragment_is_refused_under_any_name(cases, read):
    for name in ("fragment.html", "fragment"):
        with pytest.raises(UserError, match="is XML or HTML"):
            read((cases / "corpora/fragment.html").read_text(), name)


@pytest.mark.parametrize("text", ["<s> One <unk> . </s>", "If a < b and c > d.", f"{PROSE[0] * 3} <i>Fin.</i>"])
def test_text_with_marks_or_a_stray_tag_is_text(read, text):
    assert read(text) == [[text]]


def test_each_part_of_a_joined_file_keeps_its_own_layout(read):
    wrapped = "\n\n".join(textwrap.fill(paragraph, 60) for paragraph in PROSE * 500)
    sentences = ["The river rose through the night.", "Nobody had expected it."]
    found = read(wrapped + "\n\n" + "\n\n".join(["\n".join(sentences)] * 8000))
    assert found[0][:900] == PROSE * 450
    assert found[-4000:] == [sentences] * 4000


@pytest.mark.parametrize("name", ["a.xlsx", "a.pdf", "a.docx"])
def test_office_files_are_refused_with_the_remedy(read, name):
    with pytest.raises(UserError, match=f"{name} is not a text file. Save its text as plain text"):
        read("PK\x03\x04", name, format="text")


@given(st.text("ab=. \n\r\t\u2028é", max_size=300), st.sampled_from(["auto", "lines", "jsonl"]))
def test_every_word_comes_out_in_order_in_clean_paragraphs(tmp_path_factory, text, form):
    path = tmp_path_factory.getbasetemp() / "words"
    path.write_bytes((json.dumps({"text": text}) if form == "jsonl" else text).encode())
    pairs = list(read_documents([path], CorpusOptions(format=form)))
    numbers = [number for number, _ in pairs]
    assert [word for _, paragraph in pairs for word in paragraph.split()] == text.split()
    assert all(paragraph and paragraph == paragraph.strip() for _, paragraph in pairs)
    assert numbers == sorted(numbers)


@pytest.mark.parametrize("ending", [" ", "\n"], ids=["one line", "one wrapped paragraph"])
def test_one_huge_document_streams(tmp_path, ending):
    line = "consequently international correspondence overwhelmingly deteriorated"
    (tmp_path / "huge").write_text((line + ending) * 120_000)
    tracemalloc.start()
    try:
        sizes = [(len(text), text.count(" ") + 1) for _, text in read_documents([tmp_path / "huge"])]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "huge").stat().st_size / 3
    assert sum(words for _, words in sizes) == 5 * 120_000
    assert max(length for length, _ in sizes) <= MAX_PARAGRAPH_CHARACTERS


def test_each_book_is_one_document_with_the_paragraphs_of_its_file(shared):
    paths = find_files(str(shared / "books"), "data")
    texts = [gzip.decompress(path.read_bytes()).strip() for path in paths]
    books = documents(paths)
    assert [len(book) for book in books] == [len(re.split(rb"\n\s*\n", text)) for text in texts]
    assert (
        "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
        "must be in want of a wife."
    ) in books[0]


@pytest.mark.parametrize("split", ["valid", "test"])
def test_wikitext_has_sixty_articles_a_file(shared, split):
    assert len(documents([shared / f"wikitext2_raw/wiki.{split}.raw.gz"])) == 60


def test_the_wikiextractor_sample_has_its_published_number_of_articles(shared):
    paths = find_files(str(shared / "wikipedia"), "data")
    assert len({number for number, _ in read_documents(paths)}) == 3677
