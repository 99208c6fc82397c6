import gzip
import io
import random
import tarfile

import numpy as np
import pytest

from lmjax.common.errors import UserError
from lmjax.data.text_encoding import detect_encoding, v1_encoding
from lmjax.data.text_files import read_lines


@pytest.mark.parametrize("text", ["é", "café\n", "£5\n", "“hi” – it’s €5\n", "ÉTÉ À PARIS\n", "1,São Paulo\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_short_unicode_files_need_no_setting(write, text, encoding):
    assert list(read_lines(write(text.encode(encoding)))) == [text]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_bom(write, encoding):
    assert list(read_lines(write("The café is open.\n".encode(encoding)))) == ["The café is open.\n"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_the_first_accent_may_come_late(write, encoding):
    *_, last = read_lines(write(b"A line of plain text.\n" * 50_000 + "née".encode(encoding)))
    assert last == "née"


def test_the_latin_1_book_is_read_whole(shared):
    path = shared / "books/1661-8.txt.gz"
    assert "".join(read_lines(path)) == gzip.decompress(path.read_bytes()).decode("latin-1").replace("\r\n", "\n")


@pytest.mark.parametrize("lines", [2, 100_000])
def test_a_bad_byte_in_utf_8_is_reported_with_its_line(write, lines):
    with pytest.raises(UserError, match=rf"sample\.txt, line {lines + 1}: byte 0xe9.*`data\.encoding`.*`encoding`"):
        list(read_lines(write("café\r\n".encode() * lines + b"caf\xe9\r\n")))


@pytest.mark.parametrize("text", ["Žluťoučký kůň úpěl ódy.", "今天天气很好，我们去公园。", "Привет, как дела?"])
def test_utf_8_with_any_one_byte_damaged_is_refused(write, text):
    data = f"{text}\n".encode() * 3
    for place in range(len(data)):
        with pytest.raises(UserError, match="does not fit the text's encoding"):
            list(read_lines(write(data[:place] + b"\xf9" + data[place + 1 :])))


def test_utf_8_far_behind_a_damaged_byte_is_refused(write):
    data = b"The caf\xe9 is open.\n" + b"A line of plain text.\n" * 50_000 + "née\n".encode()
    with pytest.raises(UserError, match="starts as cp1252 and goes on as UTF-8"):
        list(read_lines(write(data)))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("café\n", "cp1252"),
        ("“hi” – it’s €5\n", "cp1252"),
        ("1,São Paulo\n", "cp1252"),
        ("Привет, как дела? Это русский текст.\n", "cp1251"),
        ("これは日本語の文章です。\n", "shift_jis"),
        ("今天天气很好，我们去公园。\n", "gbk"),
        ("안녕하세요 오늘 날씨가 좋네요\n", "cp949"),
        ("Bugün hava çok güzel, dışarı çıkalım.\n", "cp1254"),
    ],
)
def test_code_pages_need_no_setting(write, text, encoding):
    path = write(text.encode(encoding))
    assert list(read_lines(path)) == list(read_lines(path, encoding)) == [text]


def test_a_code_page_is_told_from_the_lines_that_show_it(write):
    text = "A line of plain text.\n" * 5000 + "Привет, как дела? Это русский текст.\n"
    assert "".join(read_lines(write(text.encode("cp1251")))) == text


def test_a_code_page_is_logged_once_and_named(cases, write, caplog):
    path = write((cases / "tables/czech_cp1250.csv").read_bytes())
    with caplog.at_level("INFO", "lmjax"):
        for _ in range(2):
            assert "účtování" in "".join(read_lines(path))
    assert caplog.text.count("as cp1250") == 1
    assert detect_encoding(path) == "cp1250"
    assert v1_encoding(path) == "cp1252"


@pytest.mark.parametrize(("text", "encoding"), [("plain", "utf-8"), ("café", "utf-8"), ("café", "utf-16")])
def test_unicode_is_named_and_reads_as_in_the_first_release(write, text, encoding):
    path = write(text.encode(encoding))
    assert detect_encoding(path) == encoding
    assert v1_encoding(path) is None


@pytest.mark.parametrize("name", ["glue/STS-B/train.tsv.gz", "ud_ewt/en_ewt-ud-test.conllu.gz"])
def test_utf_8_with_few_and_late_accents_is_utf_8(shared, name):
    assert "".join(read_lines(shared / name)) == gzip.decompress((shared / name).read_bytes()).decode()


def test_an_unknown_encoding_is_named(write):
    with pytest.raises(UserError, match="'utf-9' is not an encoding"):
        list(read_lines(write(b"a"), "utf-9"))


def test_binary_files_are_refused_by_name(write):
    array, archive = io.BytesIO(), io.BytesIO()
    np.save(array, np.arange(500))
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(write(b"Some text.\n" * 100), "a.txt")
    for data in [array.getvalue(), archive.getvalue(), random.Random(0).randbytes(5000), bytes(100), b"%PDF-1.7\n"]:
        with pytest.raises(UserError, match=r"sample\.txt is a binary file"):
            list(read_lines(write(data)))


def test_a_stray_nul_does_not_make_text_binary(write):
    assert list(read_lines(write(b"one\0\ntwo\n"))) == ["one\0\n", "two\n"]
