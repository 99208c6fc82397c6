"""Asking a trained model what it knows: `probe`."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from itertools import chain, count
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.formats.probing.lama import read_facts
from lmjax.data.formats.probing.trees import ROOT, Tree, read_trees
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.registry import TABLE_FORMATS
from lmjax.display.console import log_table
from lmjax.display.figures import PICTURE_SUFFIXES
from lmjax.finetuning.config import TaskData
from lmjax.finetuning.examples import UNUSED_FILE
from lmjax.finetuning.split_files import DataFiles
from lmjax.finetuning.splits import read_splits, report_omissions
from lmjax.inference.loading import load
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model
from lmjax.io.outputs import output_file, output_path
from lmjax.probes.attention_page import write_page
from lmjax.probes.cloze import SKIPS, cloze_scores, rank_answers
from lmjax.probes.eisner import best_tree
from lmjax.probes.heads import attentions, head_scores
from lmjax.probes.syntax import CHAINS, attachment_scores, impacts
from lmjax.tasks.tagging.passages import Passage
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.tokenizer import Encoding, TokenSequence
from lmjax.tokenizers.words import split_words
from lmjax.training.precision import DTypeName

logger = logging.getLogger(__name__)

T = TypeVar("T")

_TABLE_FLAGS = ("data_format", "text", "label", "separator", "quoted", "decimal", "sheet")
_SAMPLE_FLAGS = ("sample", "max_words", "seed")
_FLAGS = {
    "cloze": ("relation", *_TABLE_FLAGS),
    "syntax": ("sentence", "layer", *_SAMPLE_FLAGS),
    "heads": ("sentence", *_SAMPLE_FLAGS),
    "layers": ("eval_data", "sample", "seed", *_TABLE_FLAGS),
}
"""The settings that only some probes take."""
_MOST_TOKENS = 128  # of `sentence`
_FORMATS = {"cloze": ("lama", *TABLE_FORMATS), "layers": (*Tag.data_formats, *TABLE_FORMATS)}
"""The values of `data_format` that each probe knows."""
_TOO_MANY_WORDS = SkipReason("over_max_words", "sentences of more words than `max_words`")
_TOO_MANY_TOKENS = SkipReason("too_long", "sentences of more tokens than the model reads")
_ALSO_SCORED = SkipReason("also_scored", "training sentences that are also among those to score")


@settings
class _Probing:
    kind: Literal["cloze", "syntax", "heads", "layers"] | None = None
    """The probe. It can also be given without this flag."""
    model: str = ""
    """A workdir, a checkpoint, a saved model, a Hugging Face folder or hub name, ELMo's folder, or word vectors."""
    data: str = ""
    """cloze: LAMA's files, or statements with answers. syntax, heads: CoNLL-U. layers: a tagging task's files."""
    sentence: str | None = None
    """syntax, heads: one sentence to draw, in place of `data`."""
    output: str | None = None
    """The picture (.png, .svg or .pdf; .html for attention), or a folder for it; by default in runs/probe-KIND."""
    overwrite: bool = False
    """Replace the picture if it exists."""
    sample: int | None = None
    """The most sentences, drawn at random; by default 100 for syntax, all for heads, and 1,000 a split for layers."""
    max_words: int | None = None
    """syntax, heads: leave out longer sentences; by default 20 for syntax."""
    seed: int = 0
    """For the sample."""
    layer: int = -1
    """syntax: the layer whose vectors are compared; -1 is the last."""
    eval_data: str | None = None
    """layers: a file to score on, in place of the dev split or the held-out tenth."""
    text: str | None = None
    """cloze, layers: the column that holds the statements, or a table's words."""
    label: str | None = None
    """cloze, layers: the column that holds the answers, or the tags. In a CoNLL file, its number or CoNLL-U name."""
    relation: str | None = None
    """cloze: the column by which the facts are grouped."""
    dtype: DTypeName = "float32"
    """The type of the matrix products."""


@settings
class ProbeConfig(TableOptions, _Probing):
    """Scores and draws what a model knows, as in `lmjax probe cloze --model=MODEL --data=PATH`.

    cloze: completing facts. syntax: trees from perturbed masking. heads: attention that follows dependency relations.
    layers: a linear probe of each layer.
    """


def probe(config: ProbeConfig) -> dict[str, Any]:
    """The probe's scores, and as `picture` the file that shows them."""
    _check(config)
    path = _new_picture(config)
    if config.sentence is None:
        run = {"cloze": _cloze, "syntax": _syntax, "heads": _heads, "layers": _layers}[str(config.kind)]
        result = run(config, path)
    elif config.kind == "syntax":
        result = _one_tree(config, path)
    else:
        result = _attention_page(config, path)
    logger.info(f"The picture is {path}.")
    return result | {"picture": str(path)}


def _cloze(config: ProbeConfig, path: Path) -> dict[str, Any]:
    from lmjax.probes.pictures import draw_cloze

    files = DataFiles(config.data, Tag("tag")).files
    reading = ReadingContext()
    facts = list(read_facts(files, config, (config.text, config.label, config.relation), reading))
    require(facts, f"`data={config.data}` holds no facts. Give LAMA's folder, or statements with their answers.")
    tally = TruncationCounter()
    outcomes = rank_answers(load(config.model, config.dtype), facts, tally)
    result = cloze_scores(facts, outcomes)
    result["cut"] = tally.truncated
    skipped = "; ".join(f"{n:,} since {SKIPS[reason]}" for reason, n in result["skipped_because"].items() if n)
    require(result["examples"], f"Every fact of `data={config.data}` is skipped: {skipped}.")
    columns = ["precision_at_1", "precision_at_10", "examples", "skipped"]
    _show(result, columns)
    if skipped:
        logger.info(f"Of {len(facts):,} facts, {result['skipped']:,} are skipped: {skipped}.")
    draw_cloze(path, result)
    return result | report_omissions(reading)


def _syntax(config: ProbeConfig, path: Path) -> dict[str, Any]:
    from lmjax.probes.pictures import draw_syntax

    reading = ReadingContext()
    model, trees, texts, sample = _treebank(config, config.sample or 100, config.max_words or 20, reading)
    matrices = impacts(model, texts, config.layer)
    heads = [best_tree(matrix, tree.heads.index(ROOT)) for matrix, tree in zip(matrices, trees, strict=True)]
    result = attachment_scores(trees, heads)
    names = {"uas": "perturbed masking"} | {key: key.replace("_", " ") for key in CHAINS}
    log_table(["trees", "UAS"], [[name, result[key]] for key, name in names.items()])
    logger.info(
        f"Each is given the gold root, and a closed chain hangs its end on it. All {result['words']:,} words count."
    )
    shown = min(range(len(trees)), key=lambda index: abs(len(trees[index].words) - 12))
    title = (
        "One of {examples:,} sentences. UAS over all, given the gold root: {uas:.1f}\nLeft chain {left_chain:.1f}"
        " (closed {closed_left_chain:.1f}), right chain {right_chain:.1f} (closed {closed_right_chain:.1f})"
    ).format_map(result)
    draw_syntax(path, title, trees[shown].words, matrices[shown], heads[shown], trees[shown].heads)
    return result | {"root": "gold", "sample": sample} | report_omissions(reading)


def _one_tree(config: ProbeConfig, path: Path) -> dict[str, Any]:
    from lmjax.probes.pictures import draw_syntax

    model, words = load(config.model, config.dtype), split_words(str(config.sentence))
    (matrix,) = impacts(model, [_frame_one(model, model.tokenizer.encode_words([words])[0])], config.layer)
    heads = best_tree(matrix)
    log_table(["word", "head"], [[w, "(root)" if h == ROOT else words[h]] for w, h in zip(words, heads, strict=True)])
    draw_syntax(path, "The tree with the most impact", words, matrix, heads, None)
    return {"words": words, "heads": [head + 1 for head in heads], "impact": matrix.tolist(), "root": "decoded"}


def _heads(config: ProbeConfig, path: Path) -> dict[str, Any]:
    from lmjax.probes.pictures import draw_heads

    reading = ReadingContext()
    model, trees, texts, sample = _treebank(config, config.sample, config.max_words, reading)
    result = head_scores(model, trees, texts)
    _show(result, ["accuracy", "layer", "head", "direction", "offset_accuracy", "offset", "arcs"])
    draw_heads(path, result)
    return result | {"sample": sample} | report_omissions(reading)


def _attention_page(config: ProbeConfig, path: Path) -> dict[str, Any]:
    model, sentence = load(config.model, config.dtype), str(config.sentence)
    text = _frame_one(model, model.tokenizer.encode([sentence])[0])
    ((_, weights),) = attentions(model, [text])
    pieces = zip(text.offsets.tolist(), model.tokenizer.pieces(text.ids), strict=True)
    tokens = [sentence[start:end].strip() or piece for (start, end), piece in pieces]
    write_page(path, sentence, tokens, weights)
    return {"tokens": tokens, "layers": len(weights), "heads": weights.shape[1]}


def _layers(config: ProbeConfig, path: Path) -> dict[str, Any]:
    from lmjax.probes.layers import layer_scores
    from lmjax.probes.pictures import draw_layers

    shared = {name: getattr(config, name) for name in ("data", "eval_data", "encoding", *_TABLE_FLAGS)}
    splits = read_splits(TaskData(task="tag", **shared))
    size = config.sample or 1000
    all_dev = list(splits.dev[""])
    dev = _draw(all_dev, size, config.seed)
    all_train = list(splits.train)
    train = _without_copies(_draw(all_train, size, config.seed), dev, splits.reading)
    logger.info(
        f"Training on {len(train):,} of {len(all_train):,} sentences, and scoring {len(dev):,} of {len(all_dev):,}"
        f" (`sample={size}`, `seed={config.seed}`)."
    )
    assert isinstance(splits.task, Tag)
    result = layer_scores(load(config.model, config.dtype), splits.task, train, dev)
    rows = [[str(layer), score] for layer, score in enumerate(result["layers"])]
    log_table(["layer", result["metric"]], [*rows, ["each word's commonest tag", result["commonest_tag"]]])
    draw_layers(path, result)
    trained_on = set(map(_words_key, train))
    duplicates = sum(_words_key(example) in trained_on for example in dev)
    sample = {"sentences": size, "of": len(all_dev), "train_of": len(all_train), "seed": config.seed}
    return result | {"duplicates": duplicates, "sample": sample} | report_omissions(splits.reading)


def _without_copies(train: list[Passage], dev: Sequence[Passage], reading: ReadingContext) -> list[Passage]:
    """Drops the training sentences that are also scored, unless that would leave none to train on."""
    scored = set(map(_words_key, dev))
    kept = [example for example in train if _words_key(example) not in scored]
    if not kept:
        logger.warning("Every training sentence is also scored, so the scores show only what a layer can memorise.")
        return train
    for example in train:
        if _words_key(example) in scored:
            reading.record_skip(_ALSO_SCORED, example.where)
    return kept


def _words_key(example: Passage) -> tuple[str, ...]:
    return tuple(word.casefold() for word in example.words.strings)


def _check(config: ProbeConfig) -> None:
    require(config.kind in _FLAGS, f"Name the probe, as in `lmjax probe cloze`. Choose from: {', '.join(_FLAGS)}.")
    own, others = _FLAGS[str(config.kind)], set(chain(*_FLAGS.values()))
    given = [field.name for field in fields(config) if getattr(config, field.name) != field.default]
    for name in filter(others.__contains__, given):
        require(name in own, f"`{name}` has no meaning for `probe {config.kind}`. Leave it out.")
        require(config.sentence is None or name not in _SAMPLE_FLAGS, f"`{name}` is for `data`, not for `sentence`.")
    formats = _FORMATS.get(str(config.kind), ())
    require(config.data_format in (None, *formats), f"`data_format` must be one of {', '.join(formats)}.")
    require(config.data or "sentence" in own, "`data` is missing. Give a file or a folder.")
    require(bool(config.data) == (config.sentence is None), "Give either `data` or `sentence`.")
    require(config.sentence is None or split_words(config.sentence), "`sentence` has no words.")
    for name in ("sample", "max_words"):
        require(name not in given or getattr(config, name) > 0, f"`{name}` must be positive.")
    require(config.seed >= 0, "`seed` must be 0 or more.")


def _new_picture(config: ProbeConfig) -> Path:
    """In a folder, the first name that is free."""
    suffixes = (".html",) if config.kind == "heads" and config.sentence else PICTURE_SUFFIXES
    path = output_path(config.output or f"runs/probe-{config.kind}")
    if path.is_dir() or not path.suffix:
        names = (path / f"{config.kind}{f'-{number}' * (number > 1)}{suffixes[0]}" for number in count(1))
        path = next(name for name in names if config.overwrite or not name.exists())
    require(path.suffix.lower() in suffixes, f"`output={path}` must be a folder, or end in {' or '.join(suffixes)}.")
    return output_file(path, config.overwrite)


def _draw(items: Sequence[T], size: int | None, seed: int) -> list[T]:
    """A sample, in the order given."""
    return [items[index] for index in sorted(np.random.default_rng(seed).permutation(len(items))[:size])]


def _treebank(
    config: ProbeConfig, size: int | None, max_words: int | None, reading: ReadingContext
) -> tuple[Model, list[Tree], list[TokenSequence], dict[str, Any]]:
    """The model, the sampled trees with their tokens, and how they were chosen."""
    data = DataFiles(config.data, Tag("tag"))
    files = data.split_or_all("dev", "Give the file.")
    for stray in data.unused_files(files):
        reading.record_skip(UNUSED_FILE, str(stray))
    trees = [tree for file in files for tree in read_trees(file, config.encoding)]
    model = load(config.model, config.dtype)
    encodings = model.tokenizer.encode_words([tree.words for tree in trees])
    texts = [model.tokenizer.prepare_for_model(encoding, None, model.config.max_length) for encoding in encodings]
    fitting = []
    for index, (tree, text) in enumerate(zip(trees, texts, strict=True)):
        if max_words and len(tree.words) > max_words:
            reading.record_skip(_TOO_MANY_WORDS, tree.where)
        elif text.truncated:
            reading.record_skip(_TOO_MANY_TOKENS, tree.where)
        else:
            fitting.append(index)
    limits = f"`max_words={max_words}` and " * bool(max_words) + f"the model's {model.config.max_length} tokens"
    require(fitting, f"No sentence of `data={config.data}` is within {limits}.")
    chosen = _draw(fitting, size, config.seed)
    drawn = (
        f"{len(chosen):,} of them (`sample={size}`, `seed={config.seed}`)" if len(chosen) < len(fitting) else "those"
    )
    logger.info(f"{len(fitting):,} of {len(trees):,} sentences are within {limits}. Scoring {drawn}.")
    sample = {"sentences": len(chosen), "of": len(trees), "max_words": max_words, "seed": config.seed}
    return model, [trees[n] for n in chosen], [texts[n] for n in chosen], sample


def _frame_one(model: Model, encoding: Encoding) -> TokenSequence:
    limit = min(model.config.max_length, _MOST_TOKENS)
    text = model.tokenizer.prepare_for_model(encoding, None, limit)
    require(not text.truncated, f"`sentence` has more than {limit} tokens. Give a shorter one.")
    return text


def _show(result: dict[str, Any], columns: Sequence[str]) -> None:
    rows = [*result["relations"].items(), ("all", result)]
    log_table(["relation", *columns], [[name, *(row[column] for column in columns)] for name, row in rows])
