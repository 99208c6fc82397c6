import csv
import gzip
import io
import json
import os
import tracemalloc

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.columns import MissingColumn
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, column_names, read_table

COLUMNS = ("text", "label")
ROWS = [("Café, déjà vu", "pos"), ('He said "no"; twice', "neg"), ("null", "NA"), ("nan", "")]
COLA = ("source", "label", "mark", "sentence")


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


def parquet(records):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), data)
    return data.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.fixture(scope="module")
def rows(folder):
    def read(content, name="a.csv", columns=COLUMNS, header=None, reading=None, keep_empty=False, **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_table(folder / name, columns, TableOptions(**options), header, reading, keep_empty))

    return read


@pytest.fixture(scope="module")
def cells(rows):
    return lambda *args, **kwargs: [row.cells for row in rows(*args, **kwargs)]


CSV = written([COLUMNS, *ROWS])
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
SAVED = {
    "plain.csv": CSV,
    "spreadsheet.tsv": written([COLUMNS, *ROWS], delimiter="\t"),
    "unquoted.tsv": "\n".join(map("\t".join, [COLUMNS, *ROWS])),
    "semicolon.csv": written([COLUMNS, *ROWS], delimiter=";"),
    "pipe.txt": written([COLUMNS, *ROWS], delimiter="|"),
    "declared.csv": "sep=:\n" + written([COLUMNS, *ROWS], delimiter=":"),
    "all_quoted.tsv": written([COLUMNS, *ROWS], delimiter="\t", quoting=csv.QUOTE_ALL),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "titled.csv": "Reviews; text; 2024\n\n" + CSV,
    "empty_rows.csv": CSV.replace("\r\n", "\n,\n \n\n"),
    "reordered.csv": written([("", " LABEL", "Text ", ""), *((7, label, text, "") for text, label in ROWS)]),
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "mac.csv": CSV.replace("\r\n", "\r"),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines.txt": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2),
    "one_line.json": json.dumps(RECORDS),
    "book.xlsx": workbook(notes=[["About"]], data=[["Reviews"], [], ["Text", "Label"], *ROWS]),
    "frame.parquet": parquet(RECORDS),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_same_rows_compressed_or_not(cells, name, caplog):
    content = SAVED[name] if isinstance(SAVED[name], bytes) else SAVED[name].encode()
    assert cells(content, name) == ROWS
    assert cells(gzip.compress(content), f"{name}.gz") == ROWS
    assert not caplog.records


TEXTS = st.text('ab ,;|\t\n"é\u2028\x85', max_size=12).map(lambda text: f"<{text}>")


@pytest.mark.parametrize("separator", ",;|\t")
@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=6), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_what_the_csv_module_writes_is_read_back(cells, separator, table, quoting):
    assert cells(written([COLUMNS, *table], delimiter=separator, quoting=quoting)) == table


@given(st.lists(st.tuples(*[st.text('ab ,"', max_size=8).map(lambda text: f"{text}.")] * 2), max_size=6))
def test_a_tsv_without_quoting_keeps_every_character(cells, table):
    expected = [(text.strip(), label.strip()) for text, label in table]
    assert cells("\n".join(map("\t".join, [COLUMNS, *table])), quoted=False) == expected


@pytest.mark.parametrize("texts", [['"Open', "b", "c"], ['"Open', "b", 'shut"'], ['"Whole"', '"A" and b', '5" nail']])
def test_unmatched_quotes_in_a_tsv_are_ordinary_characters(cells, texts):
    assert cells("text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)) == [(text, "1") for text in texts]


def test_a_tsv_with_both_kinds_of_quote_needs_the_setting(cells):
    content = 'text\tlabel\n"a ""b"""\t1\n"open\t0\n'
    with pytest.raises(UserError, match=r"line 3: .*`quoted=False`"):
        cells(content)
    assert cells(content, quoted=False) == [('"a ""b"""', "1"), ('"open', "0")]


@pytest.mark.parametrize("rest", ["b,0\n", 'b,0\n"c, d",1\n'])
def test_an_unclosed_quote_in_a_csv_is_refused_at_its_line(cells, rest):
    with pytest.raises(UserError, match=r"a\.csv, line 3: .*`quoted=False`"):
        cells('text,label\na,1\n"open,1\n' + rest)


@pytest.mark.parametrize("content", ['text,label\n"open,1\nb,0\nsize 5",1\n', 'label,text\n1,"open\n1,b\n0,size 5"\n'])
def test_a_quote_that_a_later_row_happens_to_close_needs_the_setting(cells, content):
    assert len(cells(content, quoted=True)) == 1
    assert len(cells(content, quoted=False)) == 3
    with pytest.raises(UserError, match=r"line 2: .*3 lines.*`quoted=False`.*`quoted=True`"):
        cells(content)


def test_a_letter_with_a_comma_on_each_line_is_one_cell(cells):
    assert cells('text,label\n"Hi, there\nthanks",bug\n') == [("Hi, there\nthanks", "bug")]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["'=1+1", "''@home", "-5"], ["=1+1", "'@home", "-5"]),
        (["'-- she said", "- an item"], ["'-- she said", "- an item"]),
        (["'-5", "'+44 20"], ["'-5", "'+44 20"]),
    ],
    ids=["every formula is escaped", "one is not", "a number is never escaped"],
)
def test_apostrophes_are_taken_off_only_in_a_file_that_lmjax_could_have_written(cells, texts, expected):
    content = "\ufeff" + written([COLUMNS, *((text, "a") for text in texts)])
    assert [text for text, _ in cells(content)] == expected


def test_a_western_code_page_needs_no_setting(cells):
    table = [("Le café était très bon, et la crème brûlée aussi", "oui"), ("Ça ne marche déjà plus à Noël", "non")]
    assert cells(written([COLUMNS, *table]).encode("cp1252")) == table


@pytest.mark.parametrize("name", ["a.tsv", "a.jsonl"])
def test_unicode_line_separators_and_long_texts_stay_in_their_row(cells, name):
    text = "a\u2028b\x85c" * 100_000
    content = f"text\tlabel\n{text}\t1" if name == "a.tsv" else f'{{"text": "{text}", "label": 1}}'
    assert cells(content, name) == [(text, "1")]


def test_a_table_of_one_column_is_not_split(cells):
    assert cells('text\nOne, two; three\n"Four, five"\n', columns=["text"]) == [("One, two; three",), ("Four, five",)]
    texts = ["One", "Text, please", "Yes, now"]
    assert cells("\n".join(["text", *texts]), columns=["text"]) == [(text,) for text in texts]


def test_a_title_that_is_a_column_name_is_not_the_header(cells):
    assert cells("Text\nid,text\n1,a\n2,b\n", columns=["text"]) == [("a",), ("b",)]
    assert cells(workbook(data=[["Text"], ["id", "text"], [1, "a"]]), columns=["text"]) == [("a",)]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ('sep=,\nTitle\ntext,label\n"a\nb",1\n\nc,0\n', [4, 7]),
        ('\n{"text": "a", "label": 1}\n\n{"text": "b", "label": 1}', [2, 4]),
        ('[\n{"text": "a",\n"label": 1},\n{"text": "b", "label": 1}]', [2, 4]),
        (workbook(data=[[], COLUMNS, ["a", 1], [], ["b"]]), [3, 5]),
    ],
    ids=["csv", "jsonl", "array", "xlsx"],
)
def test_rows_know_the_line_on_which_they_start(rows, content, lines):
    found = rows(content, "a.txt")
    assert [row.where for row in found] == [f"{found[0].path}, line {line}" for line in lines]


@pytest.mark.parametrize(
    ("content", "left_out"),
    [
        ("label,text,,\n1,a,x\n0,b,,y\n", {"unnamed_cells": 2}),
        ("text,label\na,1\ntext,label\nb,0\n", {"repeated_headers": 1}),
        ("c,1\ntext,label\na,1\nb,0\n", {"rows_above_header": 1}),
    ],
)
def test_whatever_is_left_out_is_counted_once(cells, content, left_out):
    reading = ReadingContext()
    assert cells(content, reading=reading) == cells(content, reading=reading) == [("a", "1"), ("b", "0")]
    assert reading.counts() == left_out


def test_an_unquoted_separator_in_a_text_is_refused_and_not_read_as_the_label(cells):
    content = "text,label\na,1\nHello, world,0\n"
    with pytest.raises(UserError, match=r"line 3: the row has 3 cells.*quotes"):
        cells(content)
    assert cells(content, reading=ReadingContext(rules_version=1)) == [("a", "1"), ("Hello", "world")]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("id,text\n,\n1,a\n,\n3,b\n4,\n,\n,\n", ["", "a", "", "b", ""]),
        ("id,text\r\r\n1,a\r\r\n2,b\r\r\n", ["a", "b"]),
        ("id\ttext\n1\ta\n\t\n3\tb\n\t\n", ["a", "", "b"]),
        ('text\na\n\nb\n""\n\n', ["a", "", "b", ""]),
        ('{"text": "a"}\n\n{}\n{"text": null}\n{}\n', ["a", "", ""]),
        (workbook(data=[["id", "text"], [1, "a"], [], [3, "b"], [None, None]]), ["a", "", "b"]),
    ],
    ids=["csv", "doubled line ends", "tsv", "one column", "jsonl", "xlsx"],
)
def test_empty_rows_keep_their_place_except_at_the_end(cells, content, texts):
    assert cells(content, "a.txt", ["text"], keep_empty=True) == [(text,) for text in texts]


@pytest.mark.parametrize(
    "content",
    [
        "1,a\n2,b\n",
        "1\ta\n2\tb\n",
        "label;text\n1;a\n2;b\n",
        workbook(data=[[1, "a"], [2, "b"]]),
        "1,a,x\n2,b,y\n",
    ],
    ids=["csv", "tsv", "header", "xlsx", "three columns"],
)
def test_columns_are_taken_by_number(cells, content):
    assert cells(content, columns=["2", "1"]) == [("a", "1"), ("b", "2")]


def test_the_numbers_in_a_header_by_pandas_are_names(cells):
    assert cells("0,1\na,x\nb,y\n", columns=["0", "1"]) == [("a", "x"), ("b", "y")]
    assert cells(",0,1\n0,a,x\n1,b,y\n", columns=["1"]) == [("x",), ("y",)]


@pytest.mark.parametrize("name", ["plain.csv", "lines.jsonl", "book.xlsx", "frame.parquet"])
def test_the_names_of_the_columns_are_found(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name] if isinstance(SAVED[name], bytes) else SAVED[name].encode())
    assert [name.lower() for name in column_names(tmp_path / name)] == list(COLUMNS)


def test_a_given_format_overrules_the_name(cells):
    assert cells("text\tlabel\na,b\t1\n", "a.json", data_format="tsv") == [("a,b", "1")]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("Export\nbody;team\na, b;1\nc;0\n", "a.csv"),
        ('{"body": "a", "team": 1}', "a.jsonl"),
        (workbook(data=[["Export"], ["body", "team"], ["a", 1]]), "a.xlsx"),
        (parquet([{"body": "a", "team": 1}]), "a.parquet"),
    ],
    ids=["csv", "jsonl", "xlsx", "parquet"],
)
def test_a_missing_column_is_reported_with_those_found(cells, content, name, folder):
    with pytest.raises(MissingColumn, match=rf"{name} has no column 'text'.*'body', 'team'") as raised:
        cells(content, name)
    assert (raised.value.column, column_names(folder / name)) == ("text", ("body", "team"))


def test_an_exact_column_name_wins(cells):
    assert cells("Text,text,label\na,b,1\n") == [("b", "1")]


def test_given_names_serve_only_a_file_without_a_header(cells):
    asked = {"columns": ["sentence", "label"], "header": COLA}
    assert cells("x\t1\t\tOne, two, three, four\ny\t0\t*\tsentence\n", **asked) == [
        ("One, two, three, four", "1"),
        ("sentence", "0"),
    ]
    assert cells("label\tsentence\n1\ta\n", **asked) == [("a", "1")]
    with pytest.raises(MissingColumn, match="'label'"):
        cells("index\tsentence\n0\ta\n", **asked)


@pytest.mark.parametrize(("flag", "separator"), [("tab", "\t"), (r"\t", "\t"), ("~", "~"), (" ", " ")])
def test_a_given_separator_is_used(cells, flag, separator):
    assert cells(written([COLUMNS, *ROWS], delimiter=separator), separator=flag) == ROWS


def test_a_given_encoding_is_used(cells):
    assert cells("text,label\nда,1\n".encode("koi8-r"), encoding="koi8-r") == [("да", "1")]


def test_json_values_are_given_as_written(cells):
    values = ["1.10", "7", "true", '["é", 2]']
    content = "".join(f'{{"label": {value}, "text": null}}\n' for value in values)
    assert cells(content, "a.jsonl") == [("", value) for value in values]


def test_two_sheets_with_the_columns_need_the_setting(cells):
    book = workbook(train=[COLUMNS, ["a", 1]], dev=[COLUMNS, ["b", 0.5]])
    with pytest.raises(UserError, match=r"'train', 'dev'.*`sheet`"):
        cells(book, "a.xlsx")
    assert cells(book, "a.xlsx", sheet="dev") == [("b", "0.5")]


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        ("text,label\na,1\nb\n", "a.csv", {}, r"a\.csv, line 3: .*'label'.*`separator`"),
        ("text,text,label\na,b,1\n", "a.csv", {}, "2 columns named 'text'"),
        ("text,label\n", "a.csv", {"separator": "::"}, "`separator='::'`"),
        ("\n\n", "a.csv", {}, "is empty"),
        ("[]", "a.json", {}, "is empty"),
        ('{"text": "a", "label": 1}\n{"text": "b"}', "a.jsonl", {}, "line 2: .*'label'"),
        ('{"text": "a", "label": 1}\n{"text": "b', "a.jsonl", {}, "line 2: .*not valid JSON"),
        ('{"text": "a", "label": 1}\n"b"', "a.jsonl", {}, "line 2: .*JSON object"),
        ('[{"text": "a", "label": 1},', "a.json", {}, "not closed"),
        (SAVED["book.xlsx"][:200], "a.xlsx", {}, "not a readable XLSX"),
        (SAVED["book.xlsx"], "a.xlsx", {"sheet": "test"}, "no sheet 'test'"),
        (SAVED["frame.parquet"][:200], "a.parquet", {}, "not a readable Parquet"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a.xls", {}, "Save it as XLSX"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_faulty_table_is_refused_with_the_cause(cells, content, name, options, message):
    with pytest.raises(UserError, match=message):
        cells(content, name, **options)


def test_a_pipe_is_refused_since_detection_would_use_up_its_rows(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="is a pipe"):
        next(read_table(tmp_path / "pipe", COLUMNS))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("3.800", 3.8),
        ("4,5", 4.5),
        ("0,125", 0.125),
        ("−1e-2", -0.01),
        (".5", 0.5),
        ("４．５", 4.5),
        ("1.234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("1\xa0234,5", 1234.5),
        ("1,234,567", 1234567),
    ],
)
def test_numbers_are_read_as_people_write_them(tmp_path, cell, value):
    assert Row(tmp_path, 2, (cell,)).number(0) == value


@pytest.mark.parametrize("cell", ["", "nan", "inf", "1e999", "n/a", "1_0", "1,2,3", "4 5", "."])
def test_what_is_no_finite_number_is_refused(tmp_path, cell):
    with pytest.raises(UserError) as raised:
        Row(tmp_path, 2, (cell,)).number(0)
    assert f"{tmp_path}, line 2: {cell!r}" in str(raised.value)


def test_an_ambiguous_number_is_settled_by_its_column_or_by_the_setting(rows):
    def numbers(*values, **options):
        return [row.number(1) for row in rows("text;label\n" + "".join(f"a;{v}\n" for v in values), **options)]

    assert numbers("1,234", "1.234", "4,5") == [1.234, 1234, 4.5]
    assert numbers("1,234", "1.234", "4.5") == [1234, 1.234, 4.5]
    assert numbers("1,234", decimal="comma") == [1.234]
    assert numbers("1,234", decimal="point") == [1234]
    with pytest.raises(UserError, match=r"line 2: '1,234'.*`decimal=comma`"):
        numbers("1,234", "7")
    with pytest.raises(UserError, match=r"line 3: '1.200' may be 1200 or 1.2.*`decimal=comma`"):
        numbers("950", "1.200")


def test_a_point_is_decimal_in_typed_numbers_and_beside_commas_between_cells(rows):
    for content in ('{"text": "a", "label": 3.125}\n{"text": "a", "label": 4}', "text,label\na,3.125\na,4.000\n"):
        assert [row.number(1) for row in rows(content)] == [3.125, 4]


@pytest.mark.parametrize("row", ['"{}",1\n', "{}\t1\n", '{{"text": "{}", "label": 1}}\n'], ids=["csv", "tsv", "jsonl"])
def test_memory_does_not_grow_with_the_file(tmp_path, row):
    def peak(count):
        header = "" if "label" in row else row.replace("1", "label").format("text")
        (tmp_path / "a").write_text(header + row.format("word " * 400) * count)
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_table(tmp_path / "a", COLUMNS)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(5000) < 1.3 * peak(500)


GLUE = {
    "CoLA": {"train": 8551, "dev": 1043, "test": 50},
    "SST-2": {"train": 67349, "dev": 872, "test": 50},
    "MRPC": {"train": 3668, "dev": 408, "test": 50},
    "STS-B": {"train": 5749, "dev": 1500, "test": 50},
    "RTE": {"train": 2490, "dev": 277, "test": 50},
    "WNLI": {"train": 635, "dev": 71, "test": 50},
    "QNLI": {"train": 320, "dev": 5463, "test": 50},
    "MNLI": {"train": 480, "dev_matched": 1, "dev_mismatched": 1, "test_matched": 1, "test_mismatched": 1},
    "QQP": {"train": 10000, "train_heldout": 2500, "dev": 9, "test": 9},
}


@pytest.mark.parametrize("quoted", [False, None])
@pytest.mark.parametrize(("task", "split"), [(task, split) for task in GLUE for split in GLUE[task]])
def test_glue_files_give_their_published_rows(shared, caplog, task, split, quoted):
    path = shared / "glue" / task / f"{split}.tsv.gz"
    lines = gzip.decompress(path.read_bytes()).decode("utf-8-sig").rstrip("\n").split("\n")
    # The QQP sample was written with quoting, unlike the other tasks' files.
    quoting = csv.QUOTE_MINIMAL if task == "QQP" and quoted is None else csv.QUOTE_NONE
    expected = [tuple(map(str.strip, row)) for row in csv.reader(lines, delimiter="\t", quoting=quoting)]
    header = COLA if task == "CoLA" and split != "test" else None
    found = [row.cells for row in read_table(path, header or expected.pop(0), TableOptions(quoted=quoted), header)]
    assert len(found) == GLUE[task][split]
    assert found == expected
    assert not caplog.records


def test_a_missing_column_is_set_against_the_real_header_not_a_title_or_a_cover_sheet(tmp_path):
    rows = [["Made:", "March"], ["id", "body", "team", "cost"], *[[1, "a", "b", 2]] * 3]
    (tmp_path / "a.csv").write_text(written(rows))
    (tmp_path / "a.xlsx").write_bytes(workbook(Cover=[["Read me"]], Tickets=rows))
    for name, ending in (("a.csv", "$"), ("a.xlsx", " That is the sheet 'Tickets', of .*'Cover'")):
        with pytest.raises(MissingColumn, match=r"are 'id', 'body', 'team', 'cost'\." + ending):
            list(read_table(tmp_path / name, COLUMNS))
