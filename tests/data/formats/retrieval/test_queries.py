import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.retrieval.queries import read_queries
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions

QUERIES = {"1": 'hay, or "grass"', "2": "title", "3": "goats, sheep"}


def read(path):
    return read_queries(path, TableOptions(), ReadingContext())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("queries.jsonl", [{"_id": key, "text": text, "metadata": {}} for key, text in QUERIES.items()]),
        ("queries", [{"qid": int(key), "query": text} for key, text in QUERIES.items()]),
        ("queries.tsv", '1\thay, or "grass"\n2\ttitle\n3\tgoats, sheep\n'),
        ("queries.tsv", '1\thay, or "grass"\t\n2\ttitle\t\n3\tgoats, sheep\t\n'),
        ("topics.txt", '1\thay, or "grass"\r\n2\ttitle\r\n3\tgoats, sheep'),
        ("queries.csv", '1,"hay, or ""grass"""\n2,title\n3,"goats, sheep"\n'),
        ("queries.txt", 'Question;ID\n"hay, or ""grass""";1\ntitle;2\ngoats, sheep;3\n'),
        ("queries.csv", 'query\n"hay, or ""grass"""\ntitle\n"goats, sheep"\n'),
        ("queries.txt", 'hay, or "grass"\ntitle\ngoats, sheep\n\n'),
    ],
)
def test_each_way_to_write_queries_gives_the_same(write, name, content):
    assert read(write(content, name)) == QUERIES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,hay\n1,grass\n", r"line 3 repeats the id '1' of line 2"),
        ("id,text\n,hay\n", r"line 2: the query has no id"),
        ("id,text\n", r"holds no queries"),
        ("a,b,c\n1,hay,x\n", r"do not show queries"),
    ],
)
def test_bad_queries_are_refused_with_their_place(write, content, message):
    with pytest.raises(UserError, match=message):
        read(write(content, "queries.csv"))
