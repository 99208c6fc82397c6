import bz2
import gzip
import lzma
import os
import shutil
from pathlib import Path

import pytest

from lmjax.common.errors import UserError
from lmjax.data.files import find_files, fingerprint, open_binary, uncompressed_suffix
from lmjax.data.text_files import read_lines

COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress]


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
