"""Small files that ask for much are refused by the limit's name."""

import bz2
import gzip
import json
import lzma
import os
import re
import threading
import zipfile

import openpyxl
import pyarrow.parquet
import pytest

from lmjax.commands.flags import take_limits
from lmjax.common.errors import UserError
from lmjax.data.corpus.documents import read_documents
from lmjax.data.corpus.tfds_records import read_records
from lmjax.data.formats.coreference.winograd import read_schemas
from lmjax.data.tables.reader import read_table
from lmjax.data.text_files import read_lines
from lmjax.interop.vector_files.reading import read_vectors
from lmjax.io.limits import Limits, current, limited
from lmjax.io.model_files import read_json
from lmjax.io.tfrecord import record_checksum
from lmjax.io.workers import run_in_workers
from tests.support import ROOT, start

HUGE = (2**60).to_bytes(8, "little")


def table(path):
    return [row.cells[0] for row in read_table(path, ["text"])]


def corpus(path):
    return [paragraph for _, paragraph in read_documents([path])]


def refused(path, limit):
    return pytest.raises(UserError, match=rf"{re.escape(str(path))}.*over the limit of .*`limits\.{limit}`\.")


def nested(depth):
    """As deep as that, with its outer object."""
    return '{"text": "a", "more": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("name", "content", "read", "limit", "needed"),
    [
        ("a.txt", "a\n" + "b" * 300_000 + "\n", lambda path: list(read_lines(path)), "line", 300_000),
        ("a.json", '[\n{"text": "a"}\n]', table, "line", 17),
        ("a.json", '{"a": 1}', read_json, "line", 8),
        ("a.tsv", "text\tb\nabcdef\t1\n", table, "field", 6),
        ("a.jsonl", '{"text": "abcdef"}', table, "field", 6),
        ("a.csv", 'text,b\na,"\nbc\nd"\n', table, "field", 6),
        ("a.jsonl", nested(120), table, "nesting", 120),
        ("a.jsonl", nested(120), corpus, "nesting", 120),
        ("a.json", nested(120), read_json, "nesting", 120),
        ("a.xml", "<mediawiki><page><title>A</title></page></mediawiki>", corpus, "nesting", 3),
        ("a.vec", "1 3\na 1 2 3\n", read_vectors, "dimension", 3),
        ("a.vec", "2 1\na 1\nb 2\n", read_vectors, "vocabulary", 2),
    ],
    ids=lambda value: str(getattr(value, "__name__", value))[:12],
)
def test_a_file_is_read_at_its_limit_and_refused_past_it(tmp_path, name, content, read, limit, needed):
    (path := tmp_path / name).write_text(content)
    with limited(**{limit: needed}):
        assert read(path)
    with limited(**{limit: needed - 1}), refused(path, limit):
        read(path)
    assert current() == Limits()


@pytest.mark.parametrize(
    ("name", "content", "read", "limit"),
    [
        ("a.jsonl", nested(100_000).encode(), table, "nesting"),
        ("a.xml", b"<a>" * 100_000, lambda path: list(read_schemas(path)), "nesting"),
        ("a.bin", b"1 99999999999\na \0\0\0\0", read_vectors, "dimension"),
        ("a.tfrecord", HUGE + record_checksum(HUGE), lambda path: list(read_records(path)), "line"),
    ],
    ids=["json", "xml", "vectors", "tfrecord"],
)
def test_the_default_limits_refuse(tmp_path, name, content, read, limit):
    (path := tmp_path / name).write_bytes(content)
    with refused(path, limit):
        read(path)


@pytest.mark.parametrize(
    ("head", "read"), [(b"<mediawiki><page><title>", corpus), (b"1 1\n", read_vectors)], ids=["page", "word"]
)
def test_a_page_or_a_word_without_an_end_is_refused(tmp_path, head, read):
    (path := tmp_path / "a").write_bytes(head + b"a" * 600_000)
    with limited(field=1000), refused(path, "field"):
        read(path)


def test_a_corpus_may_be_one_line_of_any_length(tmp_path):
    (path := tmp_path / "text8").write_text("word " * 100_000)
    with limited(line=100, field=100):
        assert " ".join(corpus(path)).split() == ["word"] * 100_000


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_file_that_swells_is_refused_long_before_its_lines_reach_the_limit(tmp_path, compress):
    (path := tmp_path / "a").write_bytes(compress(b"a\n" * 50_000) * 200)
    lines = []
    with limited(unpacked=10_000_000), refused(path, "unpacked"):
        lines.extend(read_lines(path))
    assert len(lines) < 2_000_000


def test_a_file_that_swells_within_the_limit_is_read_whole(tmp_path):
    text = "a" * 3_000_000 + "\n" + os.urandom(100_000).hex()
    (path := tmp_path / "a").write_bytes(gzip.compress(text.encode()))
    assert "".join(read_lines(path)) == text


def test_text_of_an_ordinary_ratio_streams_past_the_limit_from_a_pipe_too(tmp_path):
    text = "".join(f"Line {number}\n" for number in range(50_000))
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=[gzip.compress(text.encode())], daemon=True).start()
    with limited(unpacked=1):
        assert "".join(read_lines(path)) == text


def test_a_workbook_is_refused_for_its_declared_size_or_a_far_row(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A5000"] = "text", "a"
    book.save(path := tmp_path / "a.xlsx")
    assert table(path) == ["a"]
    with limited(dimension=4999), refused(path, "dimension"):
        table(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("more", bytes(3_000_000))
    with limited(unpacked=1_000_000), refused(path, "unpacked"):
        table(path)


@pytest.mark.parametrize("texts", [["a"] * 500_000, ["a" * 10_000] * 500], ids=["rows", "dictionary"])
def test_parquet_that_swells_is_refused(tmp_path, texts):
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), path := tmp_path / "a.parquet")
    with limited(unpacked=1_000_000), refused(path, "unpacked"):
        next(read_table(path, ["text"]))


def test_a_gzip_of_8_gb_on_one_line_is_refused_within_4_gb_of_memory(tmp_path):
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a" * 2**22) * 2**11)
    program = f"""
import pathlib, resource
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
from lmjax.data.tables.reader import read_table
next(read_table(pathlib.Path({str(path)!r}), ["text"]))
"""
    assert re.search(r"UserError: .*a\.csv\.gz.*`limits\.unpacked`", start("-c", program).communicate(timeout=60)[1])


def test_workers_inherit_the_limits(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps({"a": 1}))
    with limited(line=5), refused(path, "line"):
        list(run_in_workers(read_json, [path], 1))


def test_the_flags_are_taken_from_among_a_commands_own():
    line = ["goat", "--limits.line=1_000", "--model", "a", "--limits.field", "7", "hay"]
    assert take_limits(line) == ({"line": 1000, "field": 7}, ["goat", "--model", "a", "hay"])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--limits.field=5", "a cell's length is over the limit of 5"),
        ("--limits.field=many", "--limits.field takes a whole number"),
        ("--limits.field=0", "--limits.field takes a positive whole number"),
        ("--limits.cell=5", "no limit 'cell'. The limits: line, field"),
    ],
)
def test_a_command_follows_the_flags(cli, tmp_path, flag, message):
    (tmp_path / "a.csv").write_text("text,label\nGoats eat hay.,a\nSheep too.,b\n")
    status, _, err = cli(f"inspect --task=classify --data=a.csv {flag}")
    assert status == 2 and message in err


def test_the_help_and_the_manual_list_each_limit(cli, capsys):
    with pytest.raises(SystemExit):
        cli("embed --help=all")
    shown, page = capsys.readouterr().out, (ROOT / "docs" / "files.md").read_text()
    assert "--model" in shown
    for name, value in vars(Limits()).items():
        assert f"--limits.{name}" in shown and f"| `--limits.{name}` | {value:,} |" in page


def test_a_limit_may_be_written_as_it_is_printed():
    assert take_limits(["--limits.line=250,000,000", "--a=1,000"]) == ({"line": 250_000_000}, ["--a=1,000"])
