"""Coreference resolution: a document's mentions, and which of them name the same thing."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.formats.coreference.conll2012 import Document, document_lines, is_conll2012, read_documents
from lmjax.data.formats.ids import distinct_keys
from lmjax.data.formats.json_records import JsonRecord
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.reader import Row
from lmjax.io.json_text import parse_json
from lmjax.metrics.coreference import coreference_scores
from lmjax.tasks.base.inputs import parse_texts, read_inputs
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.prediction_reading import match_by_id, read_answer_rows
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Head, Loss, Task, Window
from lmjax.tasks.coreference.span_ranking import Clusters, decode_clusters, document_windows
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.words import Words


class DocumentExample(NamedTuple):
    """A document, with its text and the character offsets of each of its words."""

    words: Words
    document: Document
    labelled: bool = False
    group: Hashable | None = None
    """Documents of one group stay on the same side of a train/dev split."""


@dataclass(frozen=True)
class Coreference(Task):
    """Scores every short span of a document as a mention, and links each mention to its best antecedent."""

    text: str = "text"
    """The name of the column that holds the text, in a table of inputs."""
    widest: int = 30
    """The most words in a mention."""
    singletons: bool = True
    """Whether a mention that shares its cluster with no other counts, as in LitBank and unlike in OntoNotes."""

    stored_name = "coref"
    uses_pooled_output = False
    uses_token_outputs = True
    reads_documents = True
    # For each word, these are the positions of its first and last token, and a hash of its spelling.
    head_inputs = ("first", "last", "spelling")
    chunk_size = 32
    data_formats = ("conll",)

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[DocumentExample | EmptyInput]:
        if labelled:
            yield from self._read_labelled(path, options, reading)
        elif _is_conll(path, options):
            yield from map(_example_from_document, read_documents(path, options.encoding))
        else:
            for number, row in enumerate(read_inputs(path, [self.text], options, reading), 1):
                yield _example_from_text(row.cells[0], f"{path.name}:{number}", row.where)

    def parse_input(self, value: Any) -> DocumentExample | EmptyInput:
        (text,) = parse_texts(value, ["text"])
        return _example_from_text(text, name="", where="")

    def texts_and_labels(self, example: DocumentExample) -> tuple[Sequence[str], Sequence[str]]:
        clusters = example.document.clusters
        num_mentions = sum(map(len, clusters))
        return [example.words.text], ["cluster"] * len(clusters) + ["mention"] * num_mentions

    def featurize(
        self, examples: Sequence[DocumentExample], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        all_windows = []
        for example in examples:
            true_clusters = example.document.clusters if example.labelled else None
            windows = document_windows(example.words.strings, true_clusters, tokenizer, max_length, self.widest)
            all_windows.append(list(windows))
        return all_windows

    def head(self) -> Head:
        from lmjax.models.task_heads import AntecedentHead

        return AntecedentHead(self.widest)

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        from lmjax.tasks.coreference.span_ranking_loss import span_ranking_loss

        return span_ranking_loss(outputs, features)

    def decode(self, example: DocumentExample, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        clusters = []
        for window, output in zip(windows, outputs, strict=True):
            first_word = int(window.features.segment["word"])
            for cluster in decode_clusters(output, self.widest):
                if self.singletons or len(cluster) > 1:
                    clusters.append([(first_word + start, first_word + end) for start, end in cluster])
        return _make_answer(example, clusters)

    def score(self, examples: Sequence[DocumentExample], answers: Sequence[Answer]) -> dict[str, Any]:
        """Returns the official metrics. If the data marks no singleton, predicted ones are left out too."""
        true = [example.document.clusters for example in examples]
        marks_singletons = any(len(cluster) == 1 for cluster in chain.from_iterable(true))
        min_size = 1 if marks_singletons else 2
        predicted = []
        for example, answer in zip(examples, answers, strict=True):
            predicted.append([cluster for cluster in _word_clusters(example, answer) if len(cluster) >= min_size])
        return coreference_scores(true, predicted)

    # Training.

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(
            max_length=256, batch_size=1, epochs=10, learning_rate_scale=2.0, head_learning_rate=1e-3
        )

    def holdout_group(self, example: DocumentExample) -> Hashable | None:
        return example.group

    def fit(self, examples: Iterable[DocumentExample]) -> Task:
        sizes: set[int] = set()
        for example in examples:
            sizes.update(map(len, example.document.clusters))
        require(sizes - {1}, "No document in `data` has two mentions in one cluster. Check its last column.")
        return replace(self, singletons=1 in sizes)

    def truncation_warning(self, num_cut: int, num_examples: int, max_length: int, remedy: str = "") -> str:
        return f"{num_cut:,} documents are so long that they are read in parts, which no cluster crosses."

    # Files of predictions.

    @property
    def predictions_suffix(self) -> str:
        return ".conll"

    @property
    def empty_answer(self) -> Answer:
        return {"clusters": []}

    @property
    def input_columns(self) -> Sequence[str]:
        return [self.text]

    def input_cells(self, example: DocumentExample) -> Sequence[str]:
        return [example.words.text]

    def format_predictions(self, answered: Iterable[tuple[DocumentExample, Answer]]) -> Iterator[str]:
        for example, answer in answered:
            yield document_lines(example.document._replace(clusters=_word_clusters(example, answer)))

    def read_predictions(self, path: Path, examples: Sequence[DocumentExample], options: ReadOptions) -> list[Answer]:
        texts = [example.words.text for example in examples]
        rows = read_answer_rows(path, texts, text_column=self.text, answer_key="clusters", always_filled_key="clusters")
        if rows:
            return [{"clusters": _parse_clusters(row)} for row in rows]
        documents = list(read_documents(path))
        document_by_key = dict(zip(_document_keys(documents), documents, strict=True))
        keys = _document_keys([example.document for example in examples])
        answers = []
        for example, document in zip(examples, match_by_id(path, document_by_key, keys), strict=True):
            if document is None:
                answers.append(self.empty_answer)
                continue
            has_same_words = list(chain.from_iterable(document.sentences)) == example.words.strings
            require(has_same_words, f"{document.where} has other words than {example.document.where}.")
            answers.append(_make_answer(example, document.clusters))
        return answers

    def _read_labelled(self, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[DocumentExample]:
        """Streams the documents. The parts of one document share a `group`, unless it is the only one."""
        documents = list(read_documents(path, options.encoding, reading))
        num_parts = Counter(document.name for document in documents)
        groups_parts = len(num_parts) > 1 and not reading.uses_v1_rules
        too_wide = SkipReason(
            "long_mentions", f"mentions of over {self.widest} words, which are not trained on and are scored as misses"
        )
        for document in documents:
            for start, end in chain.from_iterable(document.clusters):
                if end - start > self.widest:
                    reading.record_skip(too_wide, f"{document.where}, words {start + 1} to {end}")
            group = None
            if groups_parts and num_parts[document.name] > 1:
                group = (path, document.name)
            yield _example_from_document(document)._replace(labelled=True, group=group)


def _is_conll(path: Path, options: ReadOptions) -> bool:
    if options.data_format:
        return options.data_format == "conll"
    return is_conll2012(path, options.encoding)


def _example_from_document(document: Document) -> DocumentExample:
    return DocumentExample(Words.join(list(chain.from_iterable(document.sentences))), document)


def _example_from_text(text: str, name: str, where: str) -> DocumentExample | EmptyInput:
    """Splits a raw text into words, and into sentences for the CoNLL output."""
    words = Words.split(text)
    strings = words.strings
    if not strings:
        return EmptyInput(where)
    sentence_ends = [number for number, word in enumerate(strings, 1) if word in (".", "!", "?")]
    borders = sorted({0, *sentence_ends, len(strings)})
    sentences = tuple(tuple(strings[start:end]) for start, end in pairwise(borders))
    return DocumentExample(words, Document(name, part="0", sentences=sentences, clusters=(), where=where))


def _make_answer(example: DocumentExample, clusters: Clusters) -> Answer:
    """Returns the answer in which each mention has its text and character offsets, for mentions as ranges of words."""
    answer_clusters = []
    for cluster in clusters:
        answer_clusters.append([example.words.mention(start, end) for start, end in cluster])
    return {"clusters": answer_clusters}


def _word_clusters(example: DocumentExample, answer: Answer) -> tuple[tuple[Span, ...], ...]:
    """Returns an answer's clusters, with each mention as a range of words."""
    return tuple(tuple(map(example.words.word_range, cluster)) for cluster in answer["clusters"])


def _document_keys(documents: Sequence[Document]) -> list[str]:
    """Returns a key for each document, which is the same whether its part is written as "0" or as "000"."""
    return distinct_keys(f"{document.name} part {document.part.lstrip('0') or 0}" for document in documents)


def _parse_clusters(row: Row) -> list[list[dict[str, int]]]:
    """Parses the JSON that `predict` writes in the column "clusters"."""
    remedy = "Give the clusters as `predict` writes them."
    try:
        record = JsonRecord({"clusters": parse_json(row.cells[0], row.where)}, row.where, remedy)
    except json.JSONDecodeError:
        raise UserError(f"{row.where}: 'clusters' is not JSON. {remedy}") from None
    clusters = []
    for cluster in record.get_list("clusters", list):
        mentions = JsonRecord({"cluster": cluster}, row.where, remedy).children("cluster")
        clusters.append([{"start": mention.get("start", int), "end": mention.get("end", int)} for mention in mentions])
    return clusters
