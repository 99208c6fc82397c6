"""A collection's passages. Their texts stay on disk, and each takes about 60 bytes of memory."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float, Int

from lmjax.common.errors import UserError, require
from lmjax.data.formats.retrieval.collection import Document
from lmjax.io.temporary_lists import TextList
from lmjax.search.cache_keys import KEY_BYTES, text_key
from lmjax.search.splitting import PassageSplitter, Span, trimmed_span

MAX_PASSAGES = 1_000_000
_BATCH_CHARACTERS = 1 << 20


class Passages:
    """The passages of all documents, in order. Without a splitter, each document is one passage.

    A document without text has no passage, and is left out.
    """

    def __init__(self, documents: Iterable[Document], splitter: PassageSplitter | None) -> None:
        self.document_ids, document_texts = _store_documents(documents, splitter)
        self.texts = TextList()
        first_passages = array("q")
        offsets = array("q")
        keys = bytearray()
        for document_text, spans in _split_documents(document_texts, splitter):
            first_passages.append(len(self.texts))
            _check_count(len(self.texts) + len(spans))
            for start, end in spans:
                text = document_text[start:end]
                self.texts.append(text)
                offsets.extend((start, end))
                keys += text_key(text)

        self.spans: Int[np.ndarray, "passage 2"] = np.array(offsets).reshape(-1, 2)
        """Each passage's start and end in its document."""
        self.keys = np.frombuffer(keys, f"V{KEY_BYTES}")
        """The hash of each passage's text."""
        self._bounds = np.append(first_passages, len(self.texts))
        """The index of each document's first passage, and then the number of passages."""

    def __len__(self) -> int:
        return len(self.texts)

    def document_scores(self, scores: Float[np.ndarray, " passage"]) -> Float[np.ndarray, " document"]:
        """Returns the score of each document's best passage."""
        return np.maximum.reduceat(scores, self._bounds[:-1])

    def best_passage(self, document: int, scores: Float[np.ndarray, " passage"]) -> int:
        """Returns the index of the first of a document's passages that have its highest score."""
        first, end = self._bounds[document : document + 2]
        return int(first + scores[first:end].argmax())


def _store_documents(documents: Iterable[Document], splitter: PassageSplitter | None) -> tuple[TextList, TextList]:
    """Returns the ids and the texts. Reading them all before any is tokenized shows their mistakes early."""
    ids = TextList()
    texts = TextList()
    seen_ids: set[str] = set()
    fewest_passages = 0
    for document_id, text in documents:
        if document_id in seen_ids:
            raise UserError(f"The id {document_id[:60]!r} is repeated. Give each document an id of its own.")
        seen_ids.add(document_id)
        if not text or text.isspace():
            continue
        fewest_passages += splitter.fewest_passages(text) if splitter else 1
        _check_count(fewest_passages)
        ids.append(document_id)
        texts.append(text)
    require(len(texts), "The collection is empty: no document has any text. Give some that do.")
    return ids, texts


def _split_documents(texts: TextList, splitter: PassageSplitter | None) -> Iterator[tuple[str, list[Span]]]:
    """Streams each document's text with the spans of its passages."""
    if splitter is None:
        yield from ((text, [trimmed_span(text, 0, len(text))]) for text in texts)
        return
    batch: list[str] = []
    num_characters = 0
    for text in texts:
        batch.append(text)
        num_characters += len(text)
        if num_characters >= _BATCH_CHARACTERS:
            yield from zip(batch, splitter.split(batch), strict=True)
            batch = []
            num_characters = 0
    yield from zip(batch, splitter.split(batch), strict=True)


def _check_count(num_passages: int) -> None:
    if num_passages > MAX_PASSAGES:
        raise UserError(
            f"The collection has over {MAX_PASSAGES:,} passages, which is the most that an exact search takes. Search"
            " a part of it, or write its vectors to a .parquet file with `lmjax embed`, for a vector database."
        )
