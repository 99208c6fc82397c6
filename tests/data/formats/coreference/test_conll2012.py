import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.data.formats.coreference.conll2012 import Document, document_lines, is_conll2012, read_documents
from lmjax.data.reading import ReadingContext

ONTONOTES = """\
#begin document (bc/show/00/show_0001); part 002
bc/show/00/show_0001   2   0      Her  PRP$  (TOP(NP*   -   -   -   Speaker#1   *   (7|(12)
bc/show/00/show_0001   2   1      own    JJ         *   -   -   -   Speaker#1   *   (7
bc/show/00/show_0001   2   2     self    NN       *))   -   -   -   Speaker#1   *   7)|7)

bc/show/00/show_0001   2   0        #    NN     (TOP*   -   -   -   Speaker#1   *   -
bc/show/00/show_0001   2   1      she   PRP        *)   -   -   -   Speaker#1   *   (12)

#end document
"""


def marked(*marks):
    rows = "".join(f"a\t0\t{index}\tword\t_\t{mark}\n" for index, mark in enumerate(marks))
    return f"#begin document (a); part 0\n{rows}\n#end document\n"


def test_litbank_has_its_published_size_and_is_written_back(shared, write):
    paths = sorted(shared.glob("litbank/*.conll.gz"))
    documents = [document for path in paths for document in read_documents(path)]
    assert len(documents) == 100
    assert sum(len(words) for document in documents for words in document.sentences) == 210_532
    assert sum(len(spans) for document in documents for spans in document.clusters) == 29_103
    copies = read_documents(write("".join(map(document_lines, documents[:5]))))
    assert [copy[:4] for copy in copies] == [document[:4] for document in documents[:5]]


def test_litbank_reads_the_same_after_an_editor_trims_its_lines(shared, write):
    path = min(shared.glob("litbank/*.conll.gz"))
    trimmed = "\r\n".join(line.rstrip() for line in gzip.decompress(path.read_bytes()).decode().split("\n"))
    assert next(read_documents(write(trimmed)))[:4] == next(read_documents(path))[:4]


def test_nested_mentions_count_words_through_the_document(write):
    path = write(ONTONOTES * 2)
    sentences, clusters = (("Her", "own", "self"), ("#", "she")), (((0, 3), (1, 3)), ((0, 1), (4, 5)))
    assert list(read_documents(path)) == [
        Document("bc/show/00/show_0001", "002", sentences, clusters, f"{path}, line {line}") for line in (1, 10)
    ]


def test_a_mention_in_two_clusters_stays_in_the_first(write):
    reading = ReadingContext()
    (document,) = read_documents(write(marked("(0)|(1)", "", "(1)")), reading=reading)
    assert document.clusters == (((0, 1),), ((2, 3),))
    assert reading.counts() == {"repeated_mentions": 1}


def test_the_format_is_known_by_content(write):
    assert is_conll2012(write("\n# a note\n" + ONTONOTES, encoding="utf-16"))
    assert not is_conll2012(write("Ann B-PER\n", "a.conll"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no document"),
        (marked(), "line 1: the document has no words"),
        (marked("-", "(3", "-"), r"line 3: '\(3' opens"),
        (marked("(2)", "2)"), r"line 3: '2\)' closes"),
        (marked("(x)"), "line 2: .* does not mark"),
        (marked("-").removesuffix("#end document\n"), "no '#end document'"),
        (marked("-").removesuffix("#end document\n") + marked("-"), "line 4: the document above"),
        ("Ann B-PER\n", "line 1: the line is outside"),
        pytest.param("#begin document" + " " * 200_000 + ";;", "has no document", id="spaces"),
        pytest.param("#begin document (" + ")part" * 50_000 + " a b;;", "has no document", id="brackets"),
    ],
)
def test_faults_are_named(write, text, message):
    with pytest.raises(UserError, match=message):
        list(read_documents(write(text)))


@given(st.dictionaries(st.tuples(st.integers(0, 4), st.integers(1, 4)), st.integers(0, 2)))
def test_written_documents_are_read_back(write, mentions):
    clusters = [[], [], []]
    for (start, length), cluster in sorted(mentions.items()):
        if not any(first < start < last - 1 < start + length - 1 for first, last in clusters[cluster]):
            clusters[cluster].append((start, start + length))
    sentences = (("#", "(1)", "New York", "\xa0", "-", "é", '"', "_"), ("end",))
    document = Document("my (own) file", "000", sentences, tuple(tuple(spans) for spans in clusters if spans), "")
    assert next(read_documents(write(document_lines(document))))[:4] == document[:4]
