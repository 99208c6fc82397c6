import bz2
import gzip
import io
import lzma
import os
import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.data.files import find_files, fingerprint, open_binary, uncompressed_suffix
from lmjax.data.text_encoding import detect_encoding, v1_encoding
from lmjax.data.text_files import read_lines

COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress]


@pytest.fixture
def write(tmp_path):
    def write(data, name="sample.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    return write


def test_a_folder_is_read_with_its_subfolders_but_not_its_hidden_files(write, tmp_path):
    for name in ["b.txt", "a/c.txt", ".DS_Store", ".git/config", "a/.d.swp"]:
        write(b"", name)
    assert find_files(str(tmp_path), "data") == [tmp_path / "a/c.txt", tmp_path / "b.txt"]


def test_a_file_named_in_several_ways_is_found_once(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    first, second = write(b"", "a.txt"), write(b"", "b.txt")
    (tmp_path / "link.txt").symlink_to(first)
    assert find_files([str(second), "~/*.txt", "~"], "data") == [first, second]


def test_an_existing_path_wins_over_its_reading_as_a_glob(write):
    write(b"", "a1.txt")
    literal = write(b"", "a[1].txt")
    assert find_files(str(literal), "data") == [literal]


@pytest.mark.parametrize("name", ["missing.txt", "*.jsonl", "empty"])
def test_a_pattern_that_matches_nothing_is_named_with_its_field(write, tmp_path, name):
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError) as error:
        find_files([str(write(b"")), str(tmp_path / name)], "data.train")
    assert f"`data.train={tmp_path / name}`" in str(error.value)


@pytest.mark.parametrize(
    ("pattern", "message"), [("tfds:wikipedia", "this setting takes files"), ("", "`data` is empty")]
)
def test_a_name_that_is_no_path_is_refused(pattern, message):
    with pytest.raises(UserError, match=message):
        find_files(pattern, "data")


@pytest.mark.parametrize(("name", "suffix"), [("a.CSV.GZ", ".csv"), ("a.b.tsv", ".tsv"), ("wiki_00.bz2", "")])
def test_the_plain_suffix_lies_under_the_compression_suffix(name, suffix):
    assert uncompressed_suffix(Path(name)) == suffix


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression_is_recognised_by_content_and_read_across_streams(write, compress):
    with open_binary(write(compress(b"one ") + compress(b"two"))) as stream:
        assert stream.read() == b"one two"


def test_text_that_only_looks_compressed_is_text(write):
    assert list(read_lines(write(b"BZh9 is how bzip2 starts", "a.bz2"))) == ["BZh9 is how bzip2 starts"]


@pytest.mark.parametrize("compress", COMPRESSORS)
@pytest.mark.parametrize("spoil", [lambda data: data[:-20], lambda data: data[:40] + bytes(20) + data[60:]])
def test_a_damaged_archive_is_named(write, compress, spoil):
    data = compress(" ".join(map(str, range(1000))).encode())
    with pytest.raises(UserError, match=r"sample\.txt is damaged or cut short"):
        list(read_lines(write(spoil(data))))


def test_an_unreadable_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"gone\.txt cannot be read"):
        list(read_lines(tmp_path / "gone.txt"))
    with pytest.raises(UserError, match=r"gone\.txt cannot be read"):
        fingerprint([tmp_path / "gone.txt"])


def test_only_lf_crlf_and_cr_end_a_line(write):
    path = write("a\nb\r\nc\rd\u2028e\x85f\x0cg\n\nh".encode())
    assert list(read_lines(path)) == ["a\n", "b\n", "c\n", "d\u2028e\x85f\x0cg\n", "\n", "h"]


def test_characters_and_line_ends_survive_block_boundaries(write):
    assert list(read_lines(write("€\r\n".encode() * 300_000))) == ["€\n"] * 300_000


@given(
    lines=st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff"))),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_any_unicode_text_is_read_back(tmp_path_factory, lines, ending, encoding):
    path = tmp_path_factory.getbasetemp() / "unicode.txt"
    path.write_bytes("".join(line + ending for line in lines).encode(encoding))
    assert list(read_lines(path)) == [line + "\n" for line in lines]


@pytest.mark.parametrize("text", ["é", "café\n", "£5\n", "“hi” – it’s €5\n", "ÉTÉ À PARIS\n", "1,São Paulo\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_short_unicode_files_need_no_flag(write, text, encoding):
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
def test_code_pages_need_no_flag(write, text, encoding):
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


def test_the_fingerprint_follows_contents_and_not_names_or_times(write, tmp_path):
    path = write(b"abc")
    before, stat = fingerprint([path]), path.stat()
    copy = shutil.copy(path, tmp_path / "copy")
    os.utime(copy, (0, 0))
    path.write_bytes(b"abd")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert fingerprint([copy]) == before != fingerprint([path])


def test_the_fingerprint_sees_where_one_file_ends(write):
    assert fingerprint([write(b"ab", "1"), write(b"c", "2")]) != fingerprint([write(b"a", "3"), write(b"bc", "4")])
