"""Reads what `data` and `eval_data` name, and holds out queries that training never sees."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lmjax.common.errors import require
from lmjax.config.settings import refuse_settings
from lmjax.data.files import find_files
from lmjax.data.formats.retrieval.beir import is_beir_folder, judged_splits, read_retrieval_data
from lmjax.data.formats.retrieval.collection import read_collection
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.reader import has_column
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.duplicates import hash_texts
from lmjax.finetuning.similarity.data import Pair, SimilarityData, distinct
from lmjax.finetuning.similarity.made_queries import make_queries
from lmjax.finetuning.similarity.tables import read_similarity_table
from lmjax.finetuning.split_files import DataFiles
from lmjax.finetuning.splits import find_split_files
from lmjax.tasks.regress import Regress

T = TypeVar("T")

_HELD_OUT_SHARE = 0.1
_MAX_HELD_OUT = 1000
_MAX_HELD_OUT_DOCUMENTS = 300
_MAX_LISTED_FILES = 100
_MIN_SCORED_PAIRS = 3  # A correlation of fewer pairs says nothing.
_TABLE_TASK = Regress("embedding")
"""A stand-in, used only to find a folder's train and dev files as they are found for any task on a table."""
_ALSO_HELD_OUT = SkipReason("also_held_out", "training examples that the held-out data has too")


@dataclass(frozen=True)
class SimilaritySplits:
    """The data that a run trains on and scores, and the files that it comes from."""

    train: SimilarityData
    dev: SimilarityData
    """Its kind is "unpaired" if its queries were made from held-out documents."""
    train_files: list[Path]
    dev_files: list[Path]
    """The list is empty if the dev split is held out from the training files."""
    reading: ReadingContext

    @property
    def record(self) -> dict[str, Any]:
        """How the data was read and split, as `run.json` holds it."""
        return {
            "rules_version": self.reading.rules_version,
            "kind": self.train.kind,
            "train_files": [str(file) for file in self.train_files[:_MAX_LISTED_FILES]],
            "dev_files": [str(file) for file in self.dev_files[:_MAX_LISTED_FILES]],
        }


class _Split(NamedTuple):
    data: SimilarityData
    files: list[Path]


def read_similarity_splits(config: FinetuneConfig) -> SimilaritySplits:
    """Reads the training and dev data. Without a dev split, a tenth of the queries is held out, up to a thousand."""
    require(config.data, "`data` is missing. Give a table, a BEIR folder, or documents with `unpaired`.")
    reading = ReadingContext()
    train, dev = _read_data(config, reading)
    if config.eval_data:
        dev = read_eval_data(config.eval_data, config, reading)
    if dev is None:
        train_data, dev_data = _hold_out(train.data)
        dev = _Split(dev_data, files=[])
    else:
        train_data = _without_held_out(train.data, dev.data, reading)
        dev = dev._replace(data=_with_training_documents(dev.data, train.data))

    remedy = "Give more, or an `eval_data` that has other queries."
    require(
        train_data.num_examples > 1 and len(train_data.documents) > 1,
        f"`data` has too few different documents to train on, once some are held out. {remedy}",
    )
    if dev.data.kind == "scored_pairs":
        has_range = len({pair.score for pair in dev.data.pairs}) > 1
        require(has_range, f"The held-out pairs all have the same label, so they cannot score a model. {remedy}")
    else:
        require(dev.data.positives or dev.data.classes, f"No held-out query has a matching text. {remedy}")
    return SimilaritySplits(train_data, dev.data, train.files, dev.files, reading)


def sample(items: Sequence[T], count: int) -> list[T]:
    """Returns up to `count` of the items in their order. They are the same in every run, so that runs compare."""
    chosen = np.random.default_rng(0).permutation(len(items))[:count]
    return [items[index] for index in sorted(chosen)]


def _read_data(config: FinetuneConfig, reading: ReadingContext) -> tuple[_Split, _Split | None]:
    """Returns the training split of `data`, and its dev split if it has one."""
    if config.unpaired:
        documents = read_collection(config.data, config, reading, config.id)
        ids = {document.text.strip(): document.id for document in documents}
        data = SimilarityData("unpaired", documents=list(ids), document_ids=ids)
        return _Split(data, find_files(config.data, "data")), None

    if config.judgements:
        return _read_judgements(config.data, "train", config, reading), None

    if is_beir_folder(config.data):
        splits = judged_splits(config.data)
        require(
            "train" in splits,
            f"`data={config.data}` has no train judgements. To train on its documents alone, give `unpaired`.",
        )
        train = _read_judgements(config.data, "train", config, reading)
        if "dev" in splits and not config.eval_data:
            return train, _read_judgements(config.data, "dev", config, reading)
        return train, None

    refuse_settings(config, ["queries", "id"], "has no effect without `judgements`")
    train_files, dev_files = find_split_files(replace(config, eval_data=None), _TABLE_TASK, reading)
    train = _Split(read_similarity_table(train_files, config, reading), train_files)
    if dev_files and not config.eval_data:
        return train, _Split(read_similarity_table(dev_files[""], config, reading), dev_files[""])
    return train, None


def read_eval_data(name: str, config: FinetuneConfig, reading: ReadingContext) -> _Split:
    """Returns what `eval_data` holds, a table or a BEIR folder's dev judgements, with its files."""
    if is_beir_folder(name):
        require(
            "dev" in judged_splits(name),
            f"`eval_data={name}` has no dev judgements. Those of its test split must not choose the model.",
        )
        return _read_judgements(name, "dev", replace(config, queries=None, judgements=None, id=None), reading)
    files = DataFiles(name, _TABLE_TASK, "eval_data", data_format=config.data_format).split_or_all(
        "dev", "Give the file."
    )
    if config.text and not config.text.isdecimal() and not has_column(files[0], config, [], config.text):
        # The settings name the columns of `data`. This table has others, so it must have the usual names.
        config = replace(config, text=None, text_pair=None, negative=None, label=None)
    return _Split(read_similarity_table(files, config, reading), files)


def _read_judgements(data: str, split: str, config: FinetuneConfig, reading: ReadingContext) -> _Split:
    judged = read_retrieval_data(
        data,
        split,
        config,
        reading,
        queries=config.queries,
        judgements=config.judgements,
        id_column=config.id,
        grade_column=config.label,
    )
    texts = {document.id: document.text.strip() for document in judged.documents}
    pairs = []
    for query_id, relevance_by_id in judged.judgements.items():
        query = judged.queries.get(query_id, "")
        for document_id, relevance in relevance_by_id.items():
            if query.strip() and document_id in texts:
                pairs.append(Pair(query, texts[document_id], relevance))
    judgements = SimilarityData(
        "judgements",
        pairs,
        documents=distinct(list(texts.values())),
        query_ids={text: query_id for query_id, text in judged.queries.items()},
        document_ids={text: document_id for document_id, text in texts.items()},
    )
    return _Split(judgements, judged.files)


def _with_training_documents(dev: SimilarityData, train: SimilarityData) -> SimilarityData:
    """Lets the queries of a dev table search the training documents too, since a few of its own would be too easy."""
    if dev.kind == "judgements" or dev.is_symmetric:
        return dev
    dev_hashes = {hash_texts([text]) for text in dev.documents}
    others = [text for text in train.documents if hash_texts([text]) not in dev_hashes]
    return replace(dev, documents=[*dev.documents, *others], document_ids=train.document_ids)


def _hold_out(data: SimilarityData) -> tuple[SimilarityData, SimilarityData]:
    """Splits the data into what is trained on and what is scored. A query and its duplicates stay on one side."""
    if data.kind == "unpaired":
        return _hold_out_documents(data)
    if data.kind == "classes":
        keys = _choose_held_out([hash_texts([text]) for text, _ in data.classes])
        dev = replace(data, classes=[(text, label) for text, label in data.classes if hash_texts([text]) in keys])
    elif data.kind == "scored_pairs":
        dev = replace(data, pairs=_spread_over_scores(data.pairs))
    else:
        keys = _choose_held_out([hash_texts([query]) for query in data.positives])
        dev = replace(data, pairs=[pair for pair in data.pairs if hash_texts([pair.query]) in keys])
    return _without_held_out(data, dev, ReadingContext()), dev


def _held_out_count(total: int) -> int:
    return min(max(round(total * _HELD_OUT_SHARE), 1), _MAX_HELD_OUT)


def _choose_held_out(keys: Sequence[Hashable]) -> set[Hashable]:
    distinct_keys = list(dict.fromkeys(keys))
    return set(sample(distinct_keys, _held_out_count(len(distinct_keys))))


def _spread_over_scores(pairs: Sequence[Pair]) -> list[Pair]:
    """Returns the pairs of a tenth of the queries, evenly spaced from the lowest mean score to the highest."""
    pairs_by_query = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(pairs)):
        pairs_by_query[hash_texts([pairs[index].query])].append(pairs[index])
    groups = sorted(pairs_by_query.values(), key=lambda group: fmean(pair.score for pair in group))
    count = max(_held_out_count(len(groups)), _MIN_SCORED_PAIRS)
    ranks = np.unique(np.linspace(0, len(groups) - 1, count).round().astype(int))
    return [pair for rank in ranks for pair in groups[rank]]


def _hold_out_documents(data: SimilarityData) -> tuple[SimilarityData, SimilarityData]:
    """Makes a query of one sentence of each held-out document, which should find the rest of that document."""
    count = min(_held_out_count(len(data.documents)), _MAX_HELD_OUT_DOCUMENTS)
    held_out = sample(data.documents, count)
    held_out_hashes = {hash_texts([text]) for text in held_out}
    train_documents = [text for text in data.documents if hash_texts([text]) not in held_out_hashes]

    random = np.random.default_rng(0)
    pairs = []
    ids = dict(data.document_ids)
    for document in held_out:
        for query in make_queries(document, 1, random):
            pairs.append(Pair(query.text, query.rest))
            ids[query.rest] = ids[document]
    dev_documents = distinct([*(pair.document for pair in pairs), *train_documents])
    return replace(data, documents=train_documents), SimilarityData("unpaired", pairs, dev_documents, document_ids=ids)


def _without_held_out(train: SimilarityData, dev: SimilarityData, reading: ReadingContext) -> SimilarityData:
    """Removes from the training data whatever would give a held-out answer away."""
    if train.kind == "unpaired":
        return train
    held_out_pairs = {_pair_key(pair) for pair in dev.pairs}
    held_out_queries = {hash_texts([text]) for text, _ in dev.classes}
    # A sentence may be in several scored pairs, and only the pair's score is the answer.
    if dev.kind != "scored_pairs":
        held_out_queries |= {hash_texts([query]) for query in dev.positives}

    pairs = []
    for pair in train.pairs:
        if _pair_key(pair) in held_out_pairs or not held_out_queries.isdisjoint(_pair_key(pair)):
            reading.record_skip(_ALSO_HELD_OUT, f"{pair.query!r:.60} with {pair.document!r:.60}")
        else:
            pairs.append(pair)
    classes = []
    for text, label in train.classes:
        if hash_texts([text]) in held_out_queries:
            reading.record_skip(_ALSO_HELD_OUT, f"{text!r:.60}")
        else:
            classes.append((text, label))

    documents = train.documents
    if train.kind != "judgements":  # A table's documents are only those of its rows.
        documents = distinct([*(pair.document for pair in pairs), *(text for text, _ in classes)])
    return replace(train, pairs=pairs, documents=documents, classes=classes)


def _pair_key(pair: Pair) -> frozenset[bytes]:
    """Returns a key that is the same for a pair, its duplicates and its reverse."""
    return frozenset([hash_texts([pair.query]), hash_texts([pair.document])])
