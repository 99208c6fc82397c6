import gzip
import struct
import tracemalloc

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lmjax.common.errors import UserError
from lmjax.interop.vector_files.reading import read_vectors
from lmjax.interop.vector_files.writing import write_vectors

FORMATS = ["word2vec", "word2vec_binary", "glove"]
GLOVE = "the 0.5 -1.25\ncafé 2e-3 4\n7 1 0\n"
WORDS, ROWS = ["the", "café", "7"], np.float32([[0.5, -1.25], [0.002, 4], [1, 0]])


def binary(header="3 2", between=b"\n", words=WORDS, rows=ROWS):
    spelled = [word if isinstance(word, bytes) else word.encode() for word in words]
    entries = (word + b" " + struct.pack("<2f", *row) + between for word, row in zip(spelled, rows, strict=True))
    return f"{header}\n".encode() + b"".join(entries)


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, **options):
        (tmp_path / "vectors").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_vectors(tmp_path / "vectors", **options)

    return save_and_read


@pytest.mark.parametrize(
    ("name", "options"),
    [("test_glove*", {"no_header": True}), ("EN.1-10*", {}), ("euclidean*", {"binary": True})],
)
def test_published_files_are_read_as_gensim_reads_them(shared, name, options):
    (path,) = (shared / "wordvec").glob(name)
    expected, (words, matrix) = KeyedVectors.load_word2vec_format(path, **options), read_vectors(path)
    assert words == expected.index_to_key
    np.testing.assert_array_equal(matrix, expected.vectors)


SAVED = {
    "glove": GLOVE,
    "word2vec": "3 2\n" + GLOVE,
    "fasttext": "3 2\n" + GLOVE.replace("\n", " \n"),
    "windows": "\ufeff" + ("3 2\n" + GLOVE).replace("\n", "\r\n"),
    "tabs": ("3 2\n" + GLOVE).replace(" ", "\t"),
    "aligned": "".join(f"  {line.replace(' ', '   ')}\n\n" for line in GLOVE.splitlines()),
    "no last line break": GLOVE.strip(),
    "utf-16": ("3 2\n" + GLOVE).encode("utf-16"),
    "gzip": gzip.compress(GLOVE.encode(), mtime=0),
    "binary": binary(),
    "binary without line breaks": binary(between=b""),
    "binary gzip": gzip.compress(binary(), mtime=0),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_format_is_told_from_the_content_however_the_file_was_saved(read, form):
    words, matrix = read(SAVED[form], zero_rows=2)
    assert words == WORDS and matrix.dtype == np.float32
    np.testing.assert_array_equal(matrix, [[0, 0], [0, 0], *ROWS])


def test_a_file_in_a_code_page_is_read(read):
    words = ["the", "café", "déjà", "façade", "crème", "señor"]
    assert read("".join(f"{word} 0.5 -1.25\n" for word in words).encode("cp1252"))[0] == words


def test_a_binary_vector_that_looks_like_the_end_of_a_text_line_is_read_as_binary(read):
    rows = np.frombuffer(b"1 2\n \n\x20?" + ROWS[1:].tobytes(), "<f4").reshape(3, 2)
    np.testing.assert_array_equal(read(binary(rows=rows))[1], rows)


@pytest.mark.parametrize("word", [". . .", "at name@domain.com", "a\xa0b", "\xa0", "a\u2028b", "\x85", "#", '"', "nan"])
def test_a_word_may_hold_spaces_and_unusual_characters(read, word):
    words, matrix = read(f"{word} 1 2\nthe 3 4\n{word}{word} 5 6\n")
    assert (words, matrix.tolist()) == ([word, "the", word * 2], [[1, 2], [3, 4], [5, 6]])


def test_a_word_cut_inside_a_character_is_kept_apart_from_the_whole_word(read, caplog):
    spelled = ["мир".encode(), "мира".encode()[:-1], b"end"]
    for content in (binary(words=spelled), b"3 2\n" + b"".join(word + b" 1 2 \n" for word in spelled)):
        caplog.clear()
        assert read(content)[0] == ["мир", "мир\ufffd", "end"]
        assert len(caplog.messages) == 1 and "1 vector (from" in caplog.text and "broken character" in caplog.text


def test_the_first_of_repeated_words_wins_and_the_rest_are_counted(read, caplog):
    words, matrix = read("5 2\na 1 2\nb 3 4\na 5 6\nb 7 8\n 9 9\n")
    assert (words, matrix.tolist()) == (["a", "b"], [[1, 2], [3, 4]])
    assert "2 vectors (from line 4) repeating" in caplog.text and "1 vector (from line 6) without a word" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no word vectors"),
        ("0 300\n", "holds no word vectors"),
        ("3 0\na\nb\nc\n", "line 1: .* width of 0"),
        ("Some prose.\n", "line 1: .* neither a word2vec header nor"),
        ("4 2\n" + GLOVE, "line 4: the file ends after 3 of the 4 vectors"),
        ("2 2\n" + GLOVE, "line 4: the file goes on after the 2 vectors"),
        ("3 3\n" + GLOVE, "line 2: 'the' is followed by 2 values, and the header gives 3"),
        ("3 1\n" + GLOVE, "line 2: 'the' is followed by 2 values, and the header gives 1"),
        (GLOVE + "a 1 2 b 3 4\n", "line 4: 'a' is followed by 5 values, and line 1 has 2"),
        (GLOVE + "end\nz 1 2\n", "line 4: 'end' is followed by 0 values"),
        (GLOVE + "end 0,5 1\n", "line 4: '0,5' is not a number"),
        (GLOVE + "end 0.5", "line 4: the file is cut short"),
        (GLOVE + "end 0.5 -", "line 4: the file is cut short"),
        ("".join(f"w{n} 0.125 -0.375\n" for n in range(20))[:-2], "line 20: .* cut short in its last number"),
        (GLOVE + "end nan 1\n", "line 4: the vector of 'end' holds NaN"),
        (GLOVE + "end 1 1e60\n", "line 4: the vector of 'end' holds NaN or infinity"),
        (binary(rows=[[1, 2], [np.inf, 0], [1, 2]]), "byte 17: the vector of 'café' holds NaN or infinity"),
        (binary()[:-4], "byte 39: the file ends after 2 of the 3 vectors"),
        (binary("4 2"), "byte 43: the file ends after 3 of the 4 vectors"),
        (binary("2 2"), "byte 31: the file goes on after the 2 vectors"),
        (binary("3 1"), "byte 38: the file goes on"),
        (binary("3 3"), "byte 43: the file ends after 2 of"),
        (gzip.compress(GLOVE.encode(), mtime=0)[:-9], "damaged or cut short"),
        (b"\x80\x04\x95", "pickle.*save_word2vec_format"),
        (struct.pack("<2i", 793712314, 12), "fastText model.*vec"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_faulty_file_is_refused_with_the_line_or_byte(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize("header", ["3000000000000 2", "3 2000000000000"])
def test_a_header_that_lies_allocates_nothing(read, header):
    for content in (binary(header), f"{header}\n{GLOVE}"):
        with pytest.raises(UserError, match="header"):
            read(content)


@pytest.mark.parametrize("form", ["word2vec_binary", "glove"])
def test_a_file_of_many_blocks_is_read_whole_without_a_second_copy(tmp_path, monkeypatch, form):
    monkeypatch.setattr("lmjax.interop.vector_files.binary_format._BLOCK_BYTES", 10_000)
    monkeypatch.setattr("lmjax.interop.vector_files.text_format._BLOCK_LINES", 16)
    matrix = np.random.default_rng(0).integers(-9, 9, (3000, 300)).astype(np.float32)
    write_vectors(tmp_path / "large", [f"w{row}" for row in range(3000)], matrix, form)
    tracemalloc.start()
    try:
        _, found = read_vectors(tmp_path / "large")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(found, matrix)
    assert peak < 1.8 * matrix.nbytes


LETTERS = st.characters(exclude_categories=["Cc", "Cs"], exclude_characters=" \ufeff", include_characters="\x85")


@given(st.data(), st.sampled_from(FORMATS), st.sampled_from(["", ".gz", ".bz2", ".xz"]))
def test_what_is_written_is_read_back_exactly_here_and_by_gensim(tmp_path_factory, data, form, suffix):
    words = data.draw(st.lists(st.text(LETTERS, min_size=1, max_size=6), min_size=1, max_size=6, unique=True))
    numbers = st.floats(width=32, allow_nan=False, allow_infinity=False)
    matrix = data.draw(arrays(np.float32, (len(words), data.draw(st.integers(1, 4))), elements=numbers))
    path = tmp_path_factory.mktemp("written") / f"vectors{suffix}"
    assert write_vectors(path, words, matrix, form) == len(words)
    theirs = KeyedVectors.load_word2vec_format(path, binary=form == "word2vec_binary", no_header=form == "glove")
    for found_words, found in (read_vectors(path), (theirs.index_to_key, theirs.vectors)):
        assert (found_words, found.tobytes()) == (words, matrix.tobytes())


@pytest.mark.parametrize("form", FORMATS)
def test_a_word_with_white_space_is_written_with_underscores_and_none_is_lost(tmp_path, form):
    path = tmp_path / "vectors"
    assert write_vectors(path, ["New York", "a_b", "a\nb"], ROWS, form) == 3
    theirs = KeyedVectors.load_word2vec_format(path, binary=form == "word2vec_binary", no_header=form == "glove")
    for words, matrix in (read_vectors(path), (theirs.index_to_key, theirs.vectors)):
        assert (words, matrix.tolist()) == (["New_York", "a_b", "a_b_"], ROWS.tolist())
