import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax import UserError
from lmjax.tokenizers.windows import sliding_windows
from lmjax.tokenizers.words import Words


@given(st.integers(0, 200), st.integers(1, 40), st.data())
def test_each_token_is_owned_once_by_a_window_in_which_it_has_most_context(length, size, data):
    windows = sliding_windows(length, size, data.draw(st.integers(0, size - 1)))
    seen = [range(length)[tokens] for tokens, _ in windows]
    owned = [tokens[own] for tokens, (_, own) in zip(seen, windows, strict=True)]
    assert [token for tokens in owned for token in tokens] == list(range(length))
    assert max(map(len, seen)) <= size

    def context(token, window):
        return min(token - window.start, window.stop - 1 - token)

    for window, tokens in zip(seen, owned, strict=True):
        assert all(context(t, window) == max(context(t, other) for other in seen) for t in tokens)


def test_an_overlap_that_fills_the_window_is_refused():
    with pytest.raises(UserError, match="`overlap=10`"):
        sliding_windows(11, 10, 10)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Mr. O'Brien's U.S. trip wasn't long-term (3.5%).", "Mr. O'Brien 's U.S. trip was n't long-term ( 3.5 % ) ."),
        (unicodedata.normalize("NFD", "café, 한국"), unicodedata.normalize("NFD", "café , 한국")),
        ("Ann’s\u200b東京🙂", "Ann ’s 東 京 🙂"),
    ],
)
def test_words_are_split_as_treebanks_split_them(text, words):
    assert Words.split(text).strings == words.split()


@given(st.text())
def test_words_keep_every_visible_character(text):
    assert "".join(Words.split(text).strings) == "".join(c for c in text if not c.isspace() and c not in "\u200b\ufeff")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Oslo-based U.S. 5mg #OsloRocks NATO", "Oslo - based U . S . 5 mg # Oslo Rocks NATO"),
        ("東京タワーへ LG전자에서 हिंदी", "東 京 タ ワ ー へ LG 전자에서 हिंदी"),
        ("ที่ลาว", "ที่ ล า ว"),
    ],
)
def test_words_are_split_finely_at_every_seam(text, words):
    assert Words.split_finely(text).strings == words.split()


@given(st.text(), st.lists(st.integers(0, 20)))
def test_finely_split_and_cut_words_keep_every_visible_character(text, cuts):
    words = Words.split_finely(text).cut_at(cuts)
    assert all(words.strings) and "".join(words.strings) == "".join(Words.split(text).strings)
    assert not words.cuts_among(cuts).size
