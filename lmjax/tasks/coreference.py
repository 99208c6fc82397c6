"""Coreference: a document's mentions, and which of them name the same thing."""

import json
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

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
from lmjax.models.task_heads import AntecedentHead
from lmjax.nn.layers import take_columns
from lmjax.tasks.base.answer_tables import AnswerTable
from lmjax.tasks.base.inputs import by_id, read_inputs, strings
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Loss, Task, Window
from lmjax.tokenizers.tokenizer import Encoding, Tokenizer, TokenSequence
from lmjax.tokenizers.words import Words

_PART_WORDS = 6000  # every kept span is scored against every other, so a longer document is read in parts


class Story(NamedTuple):
    words: Words
    document: Document
    labelled: bool = False
    group: Hashable | None = None
    """Stories of one group are held out together."""


def _story(document: Document) -> Story:
    return Story(Words.join([word for words in document.sentences for word in words]), document)


def _raw_story(text: str, name: str, where: str) -> Story | EmptyInput:
    words = Words.split(text)
    spelled = words.strings
    if not spelled:
        return EmptyInput(where)
    ends = [number for number, word in enumerate(spelled, 1) if word in (".", "!", "?")]
    sentences = tuple(tuple(spelled[start:end]) for start, end in pairwise(sorted({0, *ends, len(spelled)})))
    return Story(words, Document(name, "0", sentences, (), where))


def _is_conll(path: Path, options: ReadOptions) -> bool:
    if options.data_format:
        return options.data_format == "conll"
    return is_conll2012(path, options.encoding)


def _clusters_in(row: Row) -> list[list[dict[str, int]]]:
    """Parses the JSON that `predict` writes in the column `clusters`."""
    remedy = "Give the clusters as `predict` writes them."
    try:
        record = JsonRecord({"clusters": parse_json(row.cells[0], row.where)}, row.where, remedy)
    except json.JSONDecodeError:
        raise UserError(f"{row.where}: 'clusters' is not JSON. {remedy}") from None
    clusters = []
    for cluster in record.items("clusters", list):
        mentions = JsonRecord({"cluster": cluster}, row.where, remedy).children("cluster")
        clusters.append([{edge: mention.get(edge, int) for edge in ("start", "end")} for mention in mentions])
    return clusters


def _keys(documents: Sequence[Document]) -> list[str]:
    names = (f"{document.name} part {document.part.lstrip('0') or 0}" for document in documents)
    return distinct_keys(names)


@dataclass(frozen=True)
class Coreference(Task):
    text: str = "text"
    widest: int = 30
    """The most words in a mention."""
    singletons: bool = True
    """Whether a mention that shares its cluster with no other counts, as in LitBank and unlike in OntoNotes."""

    stored_name = "coref"
    reads_documents = True
    uses_pooled_output = False
    uses_token_outputs = True
    head_inputs = ("first", "last", "spelling")
    chunk_size = 32
    predictions_suffix = ".conll"
    data_formats = ("conll",)

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(
            max_length=256, batch_size=1, epochs=10, learning_rate_scale=2.0, head_learning_rate=1e-3
        )

    @property
    def supports_label_smoothing(self) -> bool:
        return False

    @property
    def empty_answer(self) -> Answer:
        return {"clusters": []}

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Story | EmptyInput]:
        if labelled:
            yield from self._read_labelled(path, options, reading)
        elif _is_conll(path, options):
            yield from map(_story, read_documents(path, options.encoding))
        else:
            for number, row in enumerate(read_inputs(path, [self.text], options, reading), 1):
                yield _raw_story(row.cells[0], f"{path.name}:{number}", row.where)

    def parse_input(self, given: Any) -> Story | EmptyInput:
        (text,) = strings(given, ["text"])
        return _raw_story(text, "", "")

    def holdout_group(self, example: Story) -> Hashable | None:
        return example.group

    def texts_and_labels(self, example: Story) -> tuple[Sequence[str], Sequence[str]]:
        clusters = example.document.clusters
        return [example.words.text], ["cluster"] * len(clusters) + ["mention"] * sum(map(len, clusters))

    def fit(self, examples: Iterable[Story]) -> Task:
        sizes = {len(cluster) for example in examples for cluster in example.document.clusters}
        require(sizes - {1}, "No document in `data` has two mentions in one cluster. Check its last column.")
        return replace(self, singletons=1 in sizes)

    @property
    def input_columns(self) -> Sequence[str]:
        return [self.text]

    def input_cells(self, example: Any) -> Sequence[str]:
        return self.texts_and_labels(example)[0]

    def truncation_warning(self, num_cut: int, num_examples: int, max_length: int, remedy: str = "") -> str:
        return f"{num_cut:,} documents are so long that they are read in parts, which no cluster crosses."

    def head(self) -> nn.Module:
        return AntecedentHead(self.widest)

    def featurize(
        self, examples: Sequence[Story], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        return [list(self._windows(example, tokenizer, max_length)) for example in examples]

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        """Whether each span is a mention; and for each true one that was kept, the likelihood of its antecedents."""
        logits, clusters = outputs.token["mentions"], features.token["clusters"]
        detection = optax.sigmoid_binary_cross_entropy(logits, clusters > 0).sum()
        spans, links = outputs.segment["spans"][:, 0], outputs.segment["links"][:, 0]
        owner, logit = (take_columns(x.reshape(len(x), -1), spans) for x in (clusters, logits))
        possible = np.tri(spans.shape[1], k=-1, dtype=bool) & ((owner > 0) | (logit > 0))[:, None, :]
        right = possible & (owner[:, :, None] == owner[:, None, :])
        everything = jnp.logaddexp(jax.nn.logsumexp(jnp.where(possible, links, -1e9), -1), 0)
        correct = jnp.where(right.any(-1), jax.nn.logsumexp(jnp.where(right, links, -1e9), -1), 0)
        return detection + jnp.where(owner > 0, everything - correct, 0).sum(), (clusters > 0).sum(dtype=jnp.float32)

    def decode(self, example: Story, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        clusters = [
            [(first + start, first + end) for start, end in cluster]
            for first, output in zip((int(window.features.segment["word"]) for window in windows), outputs, strict=True)
            for cluster in self._clusters(output)
            if self.singletons or len(cluster) > 1
        ]
        return self._answer(example, clusters)

    def score(self, examples: Sequence[Story], answers: Sequence[Answer]) -> dict[str, Any]:
        """Where the file marks no singleton, predicted ones are left out too."""
        gold = [example.document.clusters for example in examples]
        fewest = 1 if any(len(cluster) == 1 for clusters in gold for cluster in clusters) else 2
        predicted = (self._predicted(*pair) for pair in zip(examples, answers, strict=True))
        return coreference_scores(gold, [[c for c in clusters if len(c) >= fewest] for clusters in predicted])

    def format_predictions(self, answered: Iterable[tuple[Story, Answer]]) -> Iterator[str]:
        for example, answer in answered:
            yield document_lines(example.document._replace(clusters=self._predicted(example, answer)))

    def read_predictions(self, path: Path, examples: Sequence[Story], options: ReadOptions) -> list[Answer]:
        table = AnswerTable(self.text, answer="clusters", marker="clusters")
        if rows := table.read(path, [example.words.text for example in examples]):
            return [{"clusters": _clusters_in(row)} for row in rows]
        documents = list(read_documents(path))
        found = dict(zip(_keys(documents), documents, strict=True))
        keys = _keys([example.document for example in examples])
        answers = []
        for example, document in zip(examples, by_id(path, found, keys), strict=True):
            if document:
                same = [word for words in document.sentences for word in words] == example.words.strings
                require(same, f"{document.where} has other words than {example.document.where}.")
            answers.append(self._answer(example, document.clusters if document else ()))
        return answers

    def _read_labelled(self, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[Story]:
        """Streams the documents. Parts of one name are held out together, unless the file has no other name."""
        documents = list(read_documents(path, options.encoding, reading))
        parts = Counter(document.name for document in documents)
        groups_parts = len(parts) > 1 and not reading.uses_v1_rules
        too_wide = SkipReason(
            "long_mentions", f"mentions of over {self.widest} words, which are not trained on and are scored as misses"
        )
        for document in documents:
            for start, end in chain(*document.clusters):
                if end - start > self.widest:
                    reading.record_skip(too_wide, f"{document.where}, words {start + 1} to {end}")
            group = (path, document.name) if groups_parts and parts[document.name] > 1 else None
            yield _story(document)._replace(labelled=True, group=group)

    def _answer(self, example: Story, clusters: Sequence[Sequence[Span]]) -> Answer:
        return {"clusters": [[example.words.mention(*span) for span in cluster] for cluster in clusters]}

    def _predicted(self, example: Story, answer: Answer) -> tuple[tuple[Span, ...], ...]:
        return tuple(tuple(map(example.words.place, cluster)) for cluster in answer["clusters"])

    def _clusters(self, output: NamedArrays) -> list[list[Span]]:
        """Mentions may nest but not cross. Each joins its best antecedent, if that beats having none."""
        logits, spans = output.token["mentions"].reshape(-1), output.segment["spans"]
        kept: dict[int, Span] = {}
        likely = [index for index, span in enumerate(spans) if span < len(logits) and logits[span] > 0]
        for index in sorted(likely, key=lambda index: -logits[spans[index]]):
            start, width = divmod(int(spans[index]), self.widest)
            end = start + width + 1
            if not any(a < start < b < end or start < a < end < b for a, b in kept.values()):
                kept[index] = (start, end)
        order, clusters = sorted(kept), []
        homes: list[list[Span]] = []
        for rank, index in enumerate(order):
            links = output.segment["links"][index, order[:rank]]
            if rank and links.max() > 0:
                homes.append(homes[links.argmax()])
            else:
                homes.append([])
                clusters.append(homes[-1])
            homes[-1].append(kept[index])
        return clusters

    def _windows(self, example: Story, tokenizer: Tokenizer, piece: int) -> Iterator[Window]:
        """One for each part. The marks count words, of which there are no more than tokens."""
        words = example.words.strings
        parts = -(-len(words) // _PART_WORDS)
        for start, end in pairwise(len(words) * part // max(parts, 1) for part in range(parts + 1)):
            text = _in_pieces(tokenizer.encode_words([words[start:end]])[0], tokenizer, piece, cut=parts > 1)
            columns, count = np.flatnonzero(text.words >= 0), end - start
            first, last, spelling = np.zeros((3, len(text.ids)), np.int32)
            first[:count] = columns[np.searchsorted(text.words[columns], np.arange(count))]
            last[:count] = columns[np.searchsorted(text.words[columns], np.arange(count), side="right") - 1]
            spelling[:count] = [zlib.crc32(word.lower().encode(errors="replace")) >> 2 | 1 for word in words[start:end]]
            features = {"first": first, "last": last, "spelling": spelling}
            if example.labelled:
                features["clusters"] = np.zeros((len(text.ids), self.widest), np.int16)
                for number, cluster in enumerate(example.document.clusters, 1):
                    for a, b in cluster:
                        if start <= a and b <= min(end, a + self.widest):
                            features["clusters"][a - start, b - a - 1] = number
            yield Window(text, NamedArrays(features, {"word": np.int32(start)}))


def _in_pieces(encoding: Encoding, tokenizer: Tokenizer, piece: int, cut: bool) -> TokenSequence:
    """Framed pieces end to end, each but the last of exactly that length."""
    room = tokenizer.max_text_tokens(piece)
    pieces = [
        tokenizer.prepare_for_model(encoding[at : at + room], None, piece) for at in range(0, len(encoding.ids), room)
    ]
    names = [name for name, field in vars(pieces[0]).items() if isinstance(field, np.ndarray)]
    return TokenSequence(**{name: np.concatenate([getattr(x, name) for x in pieces]) for name in names}, truncated=cut)
