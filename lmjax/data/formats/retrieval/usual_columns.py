"""The names that the columns of queries, judgements and scored pairs usually have."""

from collections.abc import Sequence

from lmjax.data.tables.columns import count_matching_columns


def _spellings(*names: str) -> tuple[str, ...]:
    """Returns each name as it may be spelled: "doc id" stands for doc_id, doc-id, doc id and docid."""
    spellings = [separator.join(name.split()) for name in names for separator in ("_", "-", " ", "")]
    return tuple(dict.fromkeys(spellings))


# In each list, the likeliest name comes first.
QUERY_ID = _spellings("query id", "q id", "question id", "topic id", "topic")
QUERY_TEXT = _spellings("query", "query text", "question")
DOCUMENT_ID = (
    *_spellings("corpus id", "doc id", "document id", "doc no", "passage id", "pid", "did"),
    *_spellings("document", "doc", "relevant document", "file", "file name", "path", "id"),
)
GRADE = _spellings("relevance", "rel", "score", "grade", "label", "judgement", "judgment", "relevant", "rating")
SENTENCE_PAIRS = (
    ("sentence1", "sentence2"),
    ("sentence_1", "sentence_2"),
    ("text1", "text2"),
    ("text_1", "text_2"),
    ("sentence_a", "sentence_b"),
    ("text_a", "text_b"),
)
"""The two texts of a pair that has a score for their similarity."""


def first_present(choices: Sequence[str], names: Sequence[str]) -> str | None:
    """Returns the first of the choices that is among a table's column `names`, whatever its case, or else None."""
    return next((choice for choice in choices if count_matching_columns(names, [choice])), None)
