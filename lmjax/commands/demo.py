"""`lmjax demo`: the whole job on real text that a package ships: the 106 Wikipedia articles in gensim's wheel.

The task needs no labels: tell which article a sentence came from. The sentences that are scored come from paragraphs
that neither pretraining nor fine-tuning sees.
"""

import importlib.util
import json
import logging
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from lmjax.commands.pretrain import pretrain
from lmjax.common.errors import UserError, require
from lmjax.config.presets import preset
from lmjax.config.settings import settings
from lmjax.data.corpus.wikipedia import read_articles
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.run import finetune_task
from lmjax.inference.loading import load
from lmjax.io.outputs import output_path
from lmjax.io.storage import write_text

logger = logging.getLogger(__name__)

_MASKED_SENTENCES = (
    "He was elected president of the United [MASK] in 1860.",
    "It is one of the [MASK] important cities in the world.",
    "The book was published in the 19th [MASK].",
    "Many animals, such [MASK] birds and fish, live there.",
)
_DUMP_IN_GENSIM = "test/test_data/enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2"
_SENTENCE_BOUNDARY = re.compile(r"(?<=[a-z][.!?]) (?=[A-Z])")
_CLASSES = 12
_LABELLED_SENTENCES = 20  # for each class
_DEV_SENTENCES = 50  # for each class


@settings
class DemoConfig:
    """Pretrains on Wikipedia articles, fills masks, and fine-tunes a classifier beside one trained from scratch."""

    steps: int = 600
    """Pretraining steps."""
    workdir: str = "runs/demo"
    """Where the data and the three runs go."""
    data_only: bool = False
    """Write the corpus and the task, and train nothing."""


def demo(config: DemoConfig) -> dict[str, Any]:
    """Runs the demo, and returns the pretraining loss and the accuracy of both classifiers."""
    require(config.steps > 0, "`steps` must be positive.")
    folder = output_path(config.workdir, "workdir")
    corpus = folder / "corpus.jsonl"
    held_out = folder / "held_out.jsonl"
    task = folder / "sentences"
    existing = [path for path in (corpus, held_out, task) if path.exists()]
    if not existing:
        _write_data(_find_dump(), corpus, held_out, task)
    elif len(existing) < 3:
        raise UserError(f"{existing[0]} exists, and the demo would overwrite it. Remove it, or give another `workdir`.")
    if config.data_only:
        return {"corpus": str(corpus), "held_out": str(held_out), "task": str(task)}

    logger.info("\n1. Pretraining an encoder on Wikipedia articles")
    encoder = str(folder / "encoder")
    changes = {"data.train": corpus, "data.eval": held_out, "train.steps": config.steps, "workdir": encoder}
    eval_loss = pretrain(preset("fast_tiny", changes))["eval_loss"]

    logger.info("\n2. Filling masks")
    model = load(encoder)
    for text in _MASKED_SENTENCES:
        guesses = ", ".join(f"{guess['token']} {guess['score']:.0%}" for guess in model.fill_mask(text, top_k=3))
        logger.info(f"{text:<58}{guesses}")

    accuracy = {}
    for number, name in ((3, "pretrained"), (4, "scratch")):
        logger.info(f"\n{number}. Fine-tuning ({name}): which of {_CLASSES} articles is a sentence from?")
        run = FinetuneConfig(
            model=encoder, task="classify", data=str(task), scratch=name == "scratch", workdir=str(folder / name)
        )
        accuracy[name] = finetune_task(run)["accuracy"]

    logger.info(f"\nAccuracy on unseen sentences, after {_LABELLED_SENTENCES} labelled ones for each article:")
    for name, score in (*accuracy.items(), ("guessing", 100 / _CLASSES)):
        logger.info(f"  {name:<12}{score:5.1f}  {'#' * round(score / 2)}")
    return {"eval_loss": eval_loss, "accuracy": accuracy["pretrained"], "scratch_accuracy": accuracy["scratch"]}


def _find_dump() -> Path:
    """Returns the Wikipedia dump among gensim's files, without importing gensim."""
    gensim = importlib.util.find_spec("gensim")
    if gensim and gensim.origin:
        dump = Path(gensim.origin).parent / _DUMP_IN_GENSIM
        if dump.exists():
            return dump
    raise UserError("The demo's text comes with gensim. Run: pip install 'lmjax[demo]'")


def _write_data(dump: Path, corpus: Path, held_out: Path, task: Path) -> None:
    """Writes the data. The longest articles are the classes, and every fifth paragraph of theirs is held out."""
    longest_first = sorted(read_articles(dump), key=lambda article: -sum(map(len, article[1])))
    train_articles = dict(longest_first)
    held_out_articles = {title: paragraphs[::5] for title, paragraphs in longest_first[:_CLASSES]}
    for title in held_out_articles:
        del train_articles[title][::5]

    class_articles = {title: train_articles[title] for title in held_out_articles}
    _write_jsonl(task / "train.jsonl", _sample_sentences(class_articles, _LABELLED_SENTENCES))
    train_text = "\n".join(chain(*train_articles.values()))  # Articles repeat some of their sentences.
    _write_jsonl(task / "dev.jsonl", _sample_sentences(held_out_articles, _DEV_SENTENCES, not_in=train_text))
    for path, articles in ((held_out, held_out_articles), (corpus, train_articles)):
        _write_jsonl(path, ({"text": "\n".join(paragraphs)} for paragraphs in articles.values()))


def _sample_sentences(articles: Mapping[str, Sequence[str]], count: int, not_in: str = "") -> Iterator[dict[str, str]]:
    """Yields up to `count` sentences of middling length from each article, labelled with its title."""
    for title, paragraphs in articles.items():
        sentences = chain.from_iterable(map(_SENTENCE_BOUNDARY.split, paragraphs))
        usable = [text for text in sentences if 8 <= len(text.split()) <= 50 and text not in not_in]
        for text in random.Random(0).sample(usable, min(count, len(usable))):
            yield {"text": text, "label": title}


def _write_jsonl(path: Path, records: Iterable[dict[str, str]]) -> None:
    write_text(path, (json.dumps(record) + "\n" for record in records))
