from hypothesis import given
from hypothesis import strategies as st

from lmjax.data.text_files import read_lines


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
