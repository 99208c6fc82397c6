"""What is known of which texts match, in one form for every kind of training data."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool

from lmjax.data.formats.retrieval.beir import RetrievalData
from lmjax.data.formats.retrieval.collection import Document
from lmjax.finetuning.duplicates import hash_texts

DataKind = Literal[
    "pairs", "triplets", "labelled_pairs", "scored_pairs", "entailment", "classes", "judgements", "unpaired"
]


class Pair(NamedTuple):
    """Two texts and how well they match. Where the two are alike in kind, the first is still called the query."""

    query: str
    document: str
    score: float = 1.0
    """Among scored pairs it is any number. Otherwise the document is a positive if it is above 0, else a negative."""


@dataclass(frozen=True)
class SimilarityData:
    """One split of the data."""

    kind: DataKind
    pairs: Sequence[Pair] = ()
    documents: Sequence[str] = ()
    """The distinct texts that a query may find, including those that are in no pair."""
    classes: Sequence[tuple[str, str]] = ()
    """With class labels, each text and its label. Two texts match if they have the same label."""
    query_ids: Mapping[str, str] = field(default_factory=dict)
    document_ids: Mapping[str, str] = field(default_factory=dict)
    """The id of each text that has one in the user's files, for the report."""

    @property
    def is_symmetric(self) -> bool:
        """Whether both texts of a pair are alike in kind, so that neither gets a model's prompt for queries."""
        return self.kind in ("scored_pairs", "entailment", "classes")

    @cached_property
    def positives(self) -> dict[str, list[str]]:
        """The documents that match each query."""
        return _documents_by_query([pair for pair in self.pairs if pair.score > 0])

    @cached_property
    def negatives(self) -> dict[str, list[str]]:
        """The documents that the data says do not match each query."""
        return _documents_by_query([pair for pair in self.pairs if pair.score <= 0])

    @property
    def num_examples(self) -> int:
        """The number of labelled texts, scored pairs, positive pairs, or documents if there is nothing else."""
        if self.kind == "scored_pairs":
            return len(self.pairs)
        if self.kind == "unpaired":
            return len(self.documents)
        return len(self.classes) or sum(map(len, self.positives.values()))

    def as_retrieval_data(self) -> RetrievalData:
        """Returns the pairs as a search's judgements. Texts that have no id in the user's files are numbered."""
        document_ids = _ids_or_numbers(self.documents, self.document_ids, prefix="#")
        # A query that is also a document gets that document's id, by which a search knows to leave it out of its hits.
        queries = distinct([pair.query for pair in self.pairs])
        query_ids = _ids_or_numbers(queries, {**document_ids, **self.query_ids}, prefix="#q")
        judgements: dict[str, dict[str, int]] = {query_id: {} for query_id in query_ids.values()}
        for query, document, grade in self.pairs:
            grades = judgements[query_ids[query]]
            grades[document_ids[document]] = max(int(grade), grades.get(document_ids[document], 0))
        return RetrievalData(
            documents=[Document(document_id, text) for text, document_id in document_ids.items()],
            queries={query_id: text for text, query_id in query_ids.items()},
            judgements=judgements,
            files=[],
        )

    def answered_hashes(self) -> set[bytes]:
        """Returns the hashes of what the data gives answers for: its pairs in both orders, queries and labelled texts.

        A text of a scored pair is no query, since only the pair has an answer.
        """
        hashes = {hash_texts([pair.query, pair.document]) for pair in self.pairs}
        hashes |= {hash_texts([pair.document, pair.query]) for pair in self.pairs}
        if self.kind != "scored_pairs":
            hashes |= {hash_texts([text]) for text in [*self.positives, *(text for text, _ in self.classes)]}
        return hashes


class KnownMatches:
    """Tells which texts are known to match a query, and so must never be its negatives.

    They are the query's duplicates, its positives and their duplicates, the texts of its class, and any query that it
    is itself a positive of. Letter case and white space are ignored.
    """

    def __init__(self, data: SimilarityData) -> None:
        # Two texts match if they share a group. A query and its positives are one group, and so is a class.
        self._groups: defaultdict[bytes, set[Hashable]] = defaultdict(set)
        for query, positives in data.positives.items():
            query_hash = hash_texts([query])
            for positive in positives:
                self._groups[hash_texts([positive])].add(query_hash)
        for text, label in data.classes:
            self._groups[hash_texts([text])].add(label)

    def mask(self, queries: Sequence[str], documents: Sequence[str]) -> Bool[np.ndarray, "query document"]:
        """Returns whether each document is known to match each query."""
        columns_by_group = defaultdict(list)
        for column, document in enumerate(documents):
            for group in self._groups_of(document):
                columns_by_group[group].append(column)
        mask = np.zeros((len(queries), len(documents)), bool)
        for row, query in enumerate(queries):
            for group in self._groups_of(query):
                mask[row, columns_by_group.get(group, [])] = True
        return mask

    def others(self, query: str, documents: Sequence[str]) -> list[str]:
        """Returns the documents that are not known to match the query, in their order."""
        query_groups = self._groups_of(query)
        return [document for document in documents if query_groups.isdisjoint(self._groups_of(document))]

    def _groups_of(self, text: str) -> set[Hashable]:
        text_hash = hash_texts([text])
        return {text_hash, *self._groups.get(text_hash, ())}


def distinct(texts: Sequence[str]) -> list[str]:
    """Returns the texts in their order, without repeats."""
    return list(dict.fromkeys(texts))


def _ids_or_numbers(texts: Sequence[str], ids: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Returns each text's id, or its number if it has none."""
    return {text: ids.get(text, f"{prefix}{number}") for number, text in enumerate(texts, 1)}


def _documents_by_query(pairs: Sequence[Pair]) -> dict[str, list[str]]:
    documents = defaultdict(list)
    for pair in pairs:
        documents[pair.query].append(pair.document)
    return {query: distinct(texts) for query, texts in documents.items()}
