import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.retrieval.judgements import read_judgements
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.writers import write_table

GRADED = [("q1", "d7", 2), ("q1", "8", 0), ("2", "d7", -1)]


def read(path, reading=None, **options):
    return [row[:3] for row in read_judgements(path, TableOptions(), reading or ReadingContext(), **options)]


@pytest.mark.parametrize(
    "content",
    [
        "query-id\tcorpus-id\tscore\nq1\td7\t2\nq1\t8\t0\n2\td7\t-1\n",
        "q1 0 d7 2\nq1 0 8 0\n2 0 d7 -1",
        "# from 2019\r\nq1  Q0  d7   2\r\n\r\nq1  Q0  8    0\r\n2   4.5\td7  -1\r\n",
        "qid 0 docid rel\nq1 0 d7 2\nq1 0 8 0\n2 0 d7 -1\n",
        "q1\t0\td7\t2\nq1\t0\t8\t0\n2\t0\td7\t-1\n",
        "topic\titeration\tdocno\trelevance\nq1\t0\td7\t2\nq1\t0\t8\t0\n2\t0\td7\t-1\n",
        "q1 d7 2\nq1 8 0\n2 d7 -1\n",
        "q1, d7, 2\nq1, 8, 0\n2, d7, -1\n",
        "\ufeffMy judgements;;\nRelevance;Doc ID;Query ID\n2,0;d7;q1\n0,0;8;q1\n-1,0;d7;2\n",
        [{"query-id": query, "corpus-id": document, "score": float(grade)} for query, document, grade in GRADED],
    ],
)
def test_each_way_to_write_judgements_gives_the_same(write, content):
    assert read(write(content)) == GRADED


@pytest.mark.parametrize("name", ["xlsx", "parquet"])
def test_a_workbook_or_parquet_file_gives_the_same(tmp_path, name):
    write_table(tmp_path / f"qrels.{name}", name, ["qid", "docid", "rel"], GRADED)
    assert read(tmp_path / f"qrels.{name}") == GRADED


@pytest.mark.parametrize(
    "content",
    [
        "query,file\nq1,2020 report.txt\nq2,b.txt\n",
        "query,file,Remarks\nq1,2020 report.txt,\nq2,b.txt,page 2\n",
        "q1\t2020 report.txt\nq2\tb.txt\n",
        "q1\t2020 report.txt\t1\nq2\tb.txt\t1\n",
        "qid,file,relevant\nq1,2020 report.txt,Yes\nq2,b.txt,TRUE\n",
    ],
)
def test_a_table_may_have_no_grades_and_ids_with_spaces(write, content):
    assert read(write(content)) == [("q1", "2020 report.txt", 1), ("q2", "b.txt", 1)]


def test_grades_under_an_unknown_name_are_not_taken_for_relevant(write):
    path = write("query_id,doc_id,useful\nq1,a,0\nq1,b,1\n")
    with pytest.raises(UserError, match=r"has 'useful'.*`label`"):
        read(path)
    assert read(path, grade_column="useful") == [("q1", "a", 0), ("q1", "b", 1)]


def test_a_repeated_judgement_is_counted(write):
    reading = ReadingContext()
    assert read(write("q1 0 a 1\nq1 0 a 1\n"), reading) == [("q1", "a", 1)]
    assert reading.counts() == {"repeated_judgements": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q1 0 a 1\nq1 0 a 0\n", r"line 2 gives the document 'a' the grade 0.*line 1 gives it 1"),
        ("q1 0 a 1\nq1 0 b 1\nq1 0 1\n", r"line 3: 'q1 0 1' is not a judgement"),
        ("q1 0 a 0.5\n", r"line 1: '0.5' is not a grade"),
        ("qid,docid,rel\nq1,a,high\n", r"line 2: 'high' is not a grade"),
        ("qid,docid,rel\nq1,a,\n", r"line 2: the query, the document or the grade is empty"),
        ("frage,dokument,wert\nq1,a,1\n", r"do not show judgements"),
        ("q1 Q0 a 1 0.5 run\n", r"do not show judgements"),
        ("query-id\tcorpus-id\tscore\n", r"holds no judgements"),
        ("", r"is empty"),
    ],
)
def test_bad_judgements_are_refused_with_their_place(write, content, message):
    with pytest.raises(UserError, match=message):
        read(write(content))
