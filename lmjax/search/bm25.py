"""Scores passages by the words that they share with a query, by BM25 on English stems."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float

from lmjax.io.cache import load_or_build, remove_entry
from lmjax.io.temporary_lists import IdLists
from lmjax.search.bm25_index import Bm25Index, build_index
from lmjax.search.cache_keys import search_cache_folder, text_key
from lmjax.search.passages import Passages
from lmjax.search.splitting import PassageSplitter
from lmjax.tokenizers.word_tokenizer import WordTokenizer

logger = logging.getLogger(__name__)

_VERSION = 2
"""Part of the cache's key. Raise it when a text would have other terms."""
_PASSAGE_WORDS = 400
"""The words and punctuation marks in a passage, which then about fits a reranker's 512 tokens."""
_KEPT_INDEXES = 8
_NO_TERM = 0
_STOP_WORDS = (
    "a an and are as at be but by for if in into is it no not of on or such that the their then there these they this"
    " to was will with"
).split()
"""Lucene's English stop words."""

_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KANA_AND_HANGUL = "\u3041-\u30fa\u30fc-\u30ff\uff66-\uff9f\uac00-\ud7a3"
_THAI_LAO_BURMESE_KHMER = "\u0e01-\u0eff\u1000-\u1049\u1050-\u109f\u1780-\u17d3"
_UNSPACED_RUN = re.compile(f"[{_HAN}{_KANA_AND_HANGUL}{_THAI_LAO_BURMESE_KHMER}]+")
"""A run of letters in which spaces do not show the words. Korean has spaces, but joins its particles to its words."""
_HAN_CHARACTER = re.compile(f"[{_HAN}]")


def word_splitter(cache: bool) -> PassageSplitter:
    """Returns the splitter for a search that has no model, and so counts words."""
    return PassageSplitter(WordTokenizer([], lowercase=False), _PASSAGE_WORDS, cache=cache)


def words_of(text: str) -> list[str]:
    """Returns a text's words of two or more characters, in lower case, as bm25s finds them.

    A run of a script without spaces gives each pair of neighbouring characters, and each Chinese character too.
    """
    text = unicodedata.normalize("NFC", text).lower()
    if text.isascii():
        return _word_pattern().findall(text)
    words = _word_pattern().findall(_UNSPACED_RUN.sub(" ", text))
    for run in _UNSPACED_RUN.findall(text):
        if len(run) == 1:
            words.append(run)
        else:
            words += [first + second for first, second in pairwise(run)]
            words += _HAN_CHARACTER.findall(run)
    return words


class Bm25Scorer:
    """Holds an index of the passages. With `cache`, the indexes of the last few collections are kept on disk."""

    def __init__(self, passages: Passages, cache: bool) -> None:
        self._num_passages = len(passages)
        index = None
        if cache:
            try:
                index = _cached_index(passages)
            except OSError as error:
                logger.warning(f"The cache {search_cache_folder()} cannot be used ({error}), so BM25's is not kept.")
        self._index = index or _build_index(passages.texts)

    def scores(self, queries: Sequence[str]) -> Iterator[Float[np.ndarray, " passage"]]:
        """Streams each query's scores. A passage that shares no term with the query gets 0, and any other more."""
        terms = _Terms()
        for query in queries:
            yield self._index.passage_scores(terms.of(query), self._num_passages)


class _Terms(dict[str, int]):
    """Maps a word to its term, which is a hash of its stem, so that a cached index holds none of the user's words."""

    def __init__(self) -> None:
        import Stemmer

        super().__init__(dict.fromkeys(_STOP_WORDS, _NO_TERM))
        self._stemmer = Stemmer.Stemmer("english")

    def __missing__(self, word: str) -> int:
        self[word] = int.from_bytes(text_key(self._stemmer.stemWord(word))[:8], signed=True)
        return self[word]

    def of(self, text: str) -> list[int]:
        """Returns the terms of a text's words, without those of stop words."""
        return [term for word in words_of(text) if (term := self[word]) != _NO_TERM]


def _build_index(texts: Iterable[str]) -> Bm25Index:
    terms = _Terms()
    id_by_term = {_NO_TERM: 0}  # The matrix needs one column, even where all passages are stop words.
    term_ids = IdLists()
    for text in texts:
        term_ids.append(np.array([id_by_term.setdefault(term, len(id_by_term)) for term in terms.of(text)], np.int32))
    return build_index(list(id_by_term), term_ids)


def _cached_index(passages: Passages) -> Bm25Index:
    import Stemmer

    search_cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    parent = search_cache_folder() / "bm25"

    def build(folder: Path) -> None:
        logger.info(f"Passages to index for BM25: {len(passages):,}.")
        _remove_least_recently_used(parent)
        _build_index(passages.texts).save(folder)

    def load(folder: Path) -> Bm25Index:
        folder.touch()  # The folder's time says when it was last used.
        return Bm25Index.load(folder)

    key = [_VERSION, Stemmer.version(), hashlib.sha256(passages.keys.tobytes()).hexdigest()]
    return load_or_build(parent, key, build, load)


def _remove_least_recently_used(parent: Path) -> None:
    """Makes room for one more index. A search that has mapped one can still read it after its removal."""
    with suppress(FileNotFoundError):  # Another process may be removing some too.
        folders = [path for path in parent.glob("[!.]*") if path.is_dir()]
        folders.sort(key=lambda folder: folder.stat().st_mtime, reverse=True)
        for folder in folders[_KEPT_INDEXES - 1 :]:
            remove_entry(folder)


@cache
def _word_pattern() -> re.Pattern[str]:
    r"""Returns bm25s's pattern, but with combining marks inside words. `\w` alone would shatter Hindi or Tamil."""
    marks = "".join(filter(lambda character: unicodedata.category(character) in ("Mn", "Mc"), map(chr, range(0xFE00))))
    return re.compile(rf"\w[\w{marks}]+")
