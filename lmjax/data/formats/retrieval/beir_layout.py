"""Finds the corpus, the queries and each split's judgements in a folder that is laid out as BEIR's or TREC's are.

corpus.jsonl   queries.jsonl     qrels/train.tsv   qrels/test.tsv      (BEIR)
collection.tsv queries.dev.tsv   qrels.dev.tsv                         (MS MARCO)
documents/     queries.csv       judgements.csv
"""

import re
from collections.abc import Sequence
from pathlib import Path

from lmjax.common.errors import require
from lmjax.data.files import local_path
from lmjax.data.tables.registry import FORMAT_BY_SUFFIX

WHOLE_SET = "all"
"""The split of a file whose name shows none, such as qrels.txt."""

_CORPUS_NAMES = ("corpus", "collection", "documents", "docs")
_JUDGEMENTS_WORD = re.compile(r"qrels?|judge?ments")
_QUERIES_WORD = re.compile(r"queries|topics")
_DATA_SUFFIXES = {*FORMAT_BY_SUFFIX, ".txt", ".trec", ".gz", ".bz2", ".xz"}
_OTHER_SUFFIXES = (".md", ".py", ".ipynb", ".pdf", ".html", ".zip", ".bak")
_USUAL_SPLITS = ("train", "dev", "test")
_SPLIT_BY_SYNONYM = {"training": "train", "validation": "dev", "valid": "dev", "val": "dev", "development": "dev"}


class BeirLayout:
    """The files of the folder that `data` names. If it names a file, a glob or nothing, there are none."""

    def __init__(self, data: str) -> None:
        self._setting = f"`data={data}`"
        self._entries: list[Path] = []
        if data:
            self._entries = _visible_entries(local_path(data, "data"))

    def corpus(self) -> Path | None:
        """Returns the file or the subfolder of documents, or None."""
        for name in _CORPUS_NAMES:
            matches = [entry for entry in self._entries if _bare_name(entry) == name]
            if matches:
                return self._only(matches, "the corpus")
        return None

    def has_parts(self) -> bool:
        """Returns whether there is a corpus, with judgements or queries beside it."""
        corpora = [entry for entry in self._entries if _bare_name(entry) in _CORPUS_NAMES]
        if any(entry.is_file() for entry in corpora) and self._query_files():
            return True
        return bool(corpora and self._judgement_files())

    def splits(self) -> list[str]:
        """Returns the names of the splits that have judgements, in alphabetical order."""
        return sorted({_split_of(file) for file in self._judgement_files()})

    def judgements(self, split: str) -> Path:
        """Returns the file of a split's judgements."""
        splits = self.splits()
        require(
            splits,
            f"{self._setting} has no judgements. Give their file as `judgements`; or give a BEIR folder, which has"
            " corpus.jsonl, queries.jsonl and qrels/test.tsv.",
        )
        matches = [file for file in self._judgement_files() if _split_of(file) == normalize_split(split)]
        example = next((name for name in splits if name != "train"), "train")
        require(
            matches,
            f"{self._setting} has no {split} judgements. It has: {', '.join(splits)}."
            f" Choose one, as with `split={example}`.",
        )
        return self._only(matches, f"the {split} judgements")

    def queries(self, split: str) -> Path | None:
        """Returns the file of the split's own queries, or else that of all the queries, or None."""
        files = self._query_files()
        split = normalize_split(split)
        parent_split, _, _ = split.partition("_")  # MS MARCO's dev_small is a part of its dev.
        for name in (split, parent_split, WHOLE_SET):
            matches = [file for file in files if _split_of(file) == name]
            if matches:
                return self._only(matches, "the queries")
        if len(files) == 1 and _split_of(files[0]) not in _USUAL_SPLITS:
            return files[0]
        return None

    def _query_files(self) -> list[Path]:
        files = [entry for entry in self._entries if entry.is_file() and _QUERIES_WORD.search(entry.name.lower())]
        return [file for file in files if not _JUDGEMENTS_WORD.search(file.name.lower())]

    def _judgement_files(self) -> list[Path]:
        """Returns the files in qrels/ and those that are named so. Failing those, test.tsv beside queries is one."""
        files = []
        for entry in self._entries:
            if entry.is_dir() and _JUDGEMENTS_WORD.fullmatch(entry.name.lower()):
                files += [file for file in _visible_entries(entry) if file.is_file()]
            elif entry.is_file() and _JUDGEMENTS_WORD.search(entry.name.lower()):
                files.append(entry)
        if not files and self._query_files():
            return [entry for entry in self._entries if entry.is_file() and _bare_name(entry) in _USUAL_SPLITS]
        return files

    def _only(self, matches: Sequence[Path], what: str) -> Path:
        require(
            len(matches) == 1,
            f"{self._setting}: both {matches[0].name} and {matches[-1].name} look like {what}. Remove one, or give"
            " the files themselves as `data`, `queries` and `judgements`.",
        )
        return matches[0]


def normalize_split(name: str) -> str:
    """Returns a split's name as `BeirLayout.splits` spells it: "dev_small" for "dev.small", and "dev" for "val"."""
    words = re.findall(r"[^\W_]+", name.lower())
    return "_".join(_SPLIT_BY_SYNONYM.get(word, word) for word in words) or WHOLE_SET


def _visible_entries(folder: Path) -> list[Path]:
    """Returns a folder's files and subfolders, without hidden files, a spreadsheet's lock files and notes."""
    if not folder.is_dir():
        return []
    return [
        entry
        for entry in sorted(folder.iterdir())
        if not entry.name.lower().startswith((".", "~$", "readme")) and not entry.name.endswith(_OTHER_SUFFIXES)
    ]


def _bare_name(path: Path) -> str:
    """Returns a file's name in lower case, without the suffixes of its format and its compression."""
    name = Path(path.name.lower())
    while name.suffix in _DATA_SUFFIXES:
        name = Path(name.stem)
    return name.name


def _split_of(file: Path) -> str:
    """Returns what a file's name says besides what it holds, such as "dev" for qrels.dev.tsv."""
    name = _JUDGEMENTS_WORD.sub(" ", _bare_name(file))
    return normalize_split(_QUERIES_WORD.sub(" ", name))
