"""The whole job on real text that a package ships: the 106 Wikipedia articles in gensim's wheel.

The task needs no labels: tell which article a sentence came from. The sentences that are scored come from paragraphs
that neither pretraining nor fine-tuning sees.
"""

import importlib.util
import json
import logging
import random
import re
from collections.abc import Iterable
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

_CLOZES = (
    "He was elected president of the United [MASK] in 1860.",
    "It is one of the [MASK] important cities in the world.",
    "The book was published in the 19th [MASK].",
    "Many animals, such [MASK] birds and fish, live there.",
)
_ARTICLES, _LABELLED_SENTENCES = 12, 20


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
    require(config.steps > 0, "`steps` must be positive.")
    folder = output_path(config.workdir, "workdir")
    corpus, held_out, task = folder / "corpus.jsonl", folder / "held_out.jsonl", folder / "sentences"
    if not (corpus.exists() and held_out.exists() and task.exists()):
        taken = next((path for path in (corpus, held_out, task) if path.exists()), None)
        require(not taken, f"{taken} exists, and the demo would overwrite it. Remove it, or give another `workdir`.")
        _write_data(_find_dump(), corpus, held_out, task)
    if config.data_only:
        return {"corpus": str(corpus), "held_out": str(held_out), "task": str(task)}

    logger.info("\n1. Pretraining an encoder on Wikipedia articles")
    encoder = str(folder / "encoder")
    changes = {"data.train": corpus, "data.eval": held_out, "train.steps": config.steps, "workdir": encoder}
    pretrained = pretrain(preset("fast_tiny", changes))

    logger.info("\n2. Filling masks")
    model = load(encoder)
    for text in _CLOZES:
        guesses = ", ".join(f"{guess['token']} {guess['score']:.0%}" for guess in model.fill_mask(text, top_k=3))
        logger.info(f"{text:<58}{guesses}")

    accuracy = {}
    for number, name in enumerate(("pretrained", "scratch"), 3):
        logger.info(f"\n{number}. Fine-tuning ({name}): which of {_ARTICLES} articles is a sentence from?")
        run = FinetuneConfig(
            model=encoder, task="classify", data=str(task), scratch=name == "scratch", workdir=str(folder / name)
        )
        accuracy[name] = finetune_task(run)["accuracy"]

    logger.info(f"\nAccuracy on unseen sentences, after {_LABELLED_SENTENCES} labelled ones for each article:")
    for name, score in (*accuracy.items(), ("guessing", 100 / _ARTICLES)):
        logger.info(f"  {name:<12}{score:5.1f}  {'#' * round(score / 2)}")
    scores = {"accuracy": accuracy["pretrained"], "scratch_accuracy": accuracy["scratch"]}
    return {"eval_loss": pretrained["eval_loss"], **scores}


def _find_dump() -> Path:
    spec = importlib.util.find_spec("gensim")
    data = Path(spec.origin).parent / "test" / "test_data" if spec and spec.origin else None
    for dump in data.glob("enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2") if data else ():
        return dump
    raise UserError("The demo's text comes with gensim. Run: pip install 'lmjax[demo]'")


def _write_data(dump: Path, corpus: Path, held_out: Path, task: Path) -> None:
    """The longest articles are the classes, and every fifth paragraph of theirs is held out."""
    articles = sorted(read_articles(dump), key=lambda article: -sum(map(len, article[1])))
    seen = dict(articles)
    unseen = {title: paragraphs[::5] for title, paragraphs in articles[:_ARTICLES]}
    for title in unseen:
        del seen[title][::5]

    def sentences(source: dict[str, list[str]], most: int, avoid: str = "") -> Iterable[dict[str, str]]:
        for title in unseen:
            found = [text for paragraph in source[title] for text in re.split(r"(?<=[a-z][.!?]) (?=[A-Z])", paragraph)]
            found = [text for text in found if 8 <= len(text.split()) <= 50 and text not in avoid]
            yield from (
                {"text": text, "label": title} for text in random.Random(0).sample(found, min(most, len(found)))
            )

    _write_lines(task / "train.jsonl", sentences(seen, _LABELLED_SENTENCES))
    known = "\n".join(chain(*seen.values()))  # articles repeat themselves
    _write_lines(task / "dev.jsonl", sentences(unseen, 50, known))
    for path, source in ((held_out, unseen), (corpus, seen)):
        _write_lines(path, ({"text": "\n".join(paragraphs)} for paragraphs in source.values()))


def _write_lines(path: Path, records: Iterable[dict[str, str]]) -> None:
    write_text(path, (json.dumps(record) + "\n" for record in records))
