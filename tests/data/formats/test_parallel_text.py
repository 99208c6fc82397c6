"""Parallel text, as two aligned files or as a table."""

import gzip

import pytest

from lmjax import UserError
from lmjax.data.formats.parallel_text import SettingNames, find_parallel_text
from lmjax.data.tables.options import TableOptions

NAMES = SettingNames("data", "target", "text", "label")
PAIRS = [("A dog.", "Ein Hund."), ("Two men, at sea", "Zwei Männer auf See"), ("The end", "Das Ende")]
SOURCES, TARGETS = ("".join(f"{text}\n" for text in texts) for texts in zip(*PAIRS, strict=True))


def read(folder, files, sources=("a.en",), targets=("a.de",), columns=("text", None)):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    patterns = ([str(folder / name) for name in names] for names in (sources, targets))
    return [pair[:2] for pair in find_parallel_text(*patterns, *columns, TableOptions(), NAMES).read()]


@pytest.mark.parametrize(
    "targets",
    [
        TARGETS.removesuffix("\n"),
        TARGETS + "\n \n",
        "\ufeff" + TARGETS.replace("\n", " \r\n"),
        TARGETS.replace("\n", "\r"),
        TARGETS.replace("Ein ", "Ein\r"),
        TARGETS.encode("utf-16"),
        gzip.compress(TARGETS.encode()),
    ],
)
def test_a_file_as_it_may_be_saved_gives_the_same_pairs(tmp_path, targets):
    assert read(tmp_path, {"a.en": SOURCES, "a.de": targets}) == PAIRS


@pytest.mark.parametrize("separator", ["\r", "\x0b", "\x0c", "\x1c", "\x85", "\u2028"])
def test_no_other_line_break_shifts_the_pairs_even_where_the_counts_would_agree(tmp_path, separator):
    files = {"a.en": SOURCES.replace("A ", f"A{separator}"), "a.de": TARGETS.replace("Das ", f"Das{separator}")}
    assert [tuple(" ".join(text.split()) for text in pair) for pair in read(tmp_path, files)] == PAIRS


def test_empty_lines_keep_their_places(tmp_path):
    assert read(tmp_path, {"a.en": "a\n\nc\nd\n", "a.de": "A\nB\n\nD\n"}) == [
        ("a", "A"),
        ("", "B"),
        ("c", ""),
        ("d", "D"),
    ]


@pytest.mark.parametrize(
    ("extra", "counts"), [("a.en", "5 lines, and .*a.de has 3"), ("a.de", "3 lines, and .* has 5")]
)
def test_files_of_unequal_length_are_refused_with_both_counts(tmp_path, extra, counts):
    files = {"a.en": SOURCES, "a.de": TARGETS}
    files[extra] += "\nmore\n"
    with pytest.raises(UserError, match=counts):
        read(tmp_path, files)


def test_an_empty_last_line_does_not_stand_in_for_a_lost_one(tmp_path):
    with pytest.raises(UserError, match=r"4 lines, and .* has 3"):
        read(tmp_path, {"a.en": "a\nb\nc\n\n", "a.de": "A\nC\n\n"})


def test_files_are_paired_in_the_order_given_and_within_a_glob_by_their_names(tmp_path):
    files = {"a.en": "1\n", "a.de": "I\n", "a.dev.en": "2\n", "a.dev.de": "II\n", "z.src": "3\n", "b.tgt": "III\n"}
    assert read(tmp_path, files, ["z.src", "*.en"], ["b.tgt", "*.de"]) == [("3", "III"), ("1", "I"), ("2", "II")]


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.csv", "de;en\n" + "".join(f"{target};{source}\n" for source, target in PAIRS), ("en", "de")),
        ("a.tsv", "text\ttarget\n" + "".join(f"{source}\t{target}\n" for source, target in PAIRS), ("text", None)),
        ("a.txt", "".join(f"{source}\t{target}\n" for source, target in PAIRS), ("1", "2")),
    ],
)
def test_a_table_gives_the_same_pairs(tmp_path, name, content, columns):
    assert read(tmp_path, {name: content}, [name], [], columns) == PAIRS


@pytest.mark.parametrize(
    ("sources", "targets", "message"),
    [
        (["a.en"], [], "`target` is missing"),
        (["a.en"], ["a.en"], "both name"),
        (["a.en", "a.de"], ["a.de"], "names 2 files, and `target` 1"),
        (["a.csv"], ["a.de"], "not for tables"),
        (["a.csv"], [], "Name the columns with `text` and `label`"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, sources, targets, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, {"a.en": SOURCES, "a.de": TARGETS, "a.csv": "en,de\na,b\n"}, sources, targets)
