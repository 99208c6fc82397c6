"""What a fine-tuning run takes over from a model, and what it builds on top."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lmjax.arrays import SHORTEST_ROW, Params
from lmjax.errors import require
from lmjax.interop.families import FAMILIES
from lmjax.interop.hf_settings import family_of
from lmjax.metrics.entities import Scheme
from lmjax.models.elmo import ElmoConfig
from lmjax.models.encoders import NOUNS
from lmjax.models.readout import POOLERS, Pooling
from lmjax.models.transformer_config import FamilyName, TransformerConfig
from lmjax.models.vectors import VectorsConfig
from lmjax.pretrained.huggingface import their_head
from lmjax.pretrained.loading import load_model
from lmjax.pretrained.model import Model
from lmjax.pretrained.saved import Description
from lmjax.runs.baselines import READOUTS, choose_readout
from lmjax.runs.finetune_config import FinetuneConfig
from lmjax.runs.task_words import as_vectors, fit_vocabulary, no_vectors
from lmjax.tasks.catalog import find_task
from lmjax.tasks.head import Head
from lmjax.tasks.tag import Tag
from lmjax.tasks.task import Task
from lmjax.tasks.text_to_text import can_be_text
from lmjax.text.tokenizer import Tokenizer
from lmjax.text.word_tokenizer import WordTokenizer

_WIDTH = 100


class Transfer(NamedTuple):
    description: Description
    head: Head
    tokenizer: Tokenizer
    given: Params
    """The weights that are taken over."""


def starting_model(config: FinetuneConfig) -> Model:
    find_task(config.task).with_options(config)  # a mistake in these is named before anything is downloaded
    missing = "--model is missing. Give a workdir, a model's folder, a hub name or a file of word vectors"
    require(config.model or config.readout.kind, f"{missing}; or a baseline, such as --config=bilstm.")
    require(config.model or config.vector_width != 0, "--vector_width must be positive, unless --model is ELMo.")
    model = load_model(str(config.model), "--model") if config.model else no_vectors(config.vector_width or _WIDTH)
    noun = NOUNS[type(model.config)]
    if not isinstance(model.config, ElmoConfig):
        require(
            not config.model or config.vector_width is None,
            "--vector_width is for random word vectors, and --model has its own.",
        )
        require(not config.vectors, f"--vectors go beside ELMo, not {noun}. To use them alone, give them as --model.")
    require(not config.lora or isinstance(model.config, TransformerConfig), f"--lora is for a transformer, not {noun}.")
    require(config.layers != "mix" or model.config.layers, "Word vectors have no layers to mix. Leave out --layers.")
    return model


def with_model_defaults(config: FinetuneConfig, model: Model) -> FinetuneConfig:
    """ELMo is frozen, and tags through a CRF, as in its paper. A fine-tuned tagger keeps its CRF and scheme."""
    elmo, old = isinstance(model.config, ElmoConfig), model.description.head
    config = replace(config, freeze=elmo and not config.scratch if config.freeze is None else config.freeze)
    if config.layers is None:
        mix = old.mix if old else model.config.layers and (elmo or config.freeze)
        config = replace(config, layers="mix" if mix else "top")
    if old and isinstance(old.task, Tag) and old.task.name == config.task:
        return _with_tagging(config, old.task.crf, old.task.scheme)
    if elmo and config.readout.kind != "none" and isinstance(find_task(config.task), Tag):
        return _with_tagging(config, True, "bioes")
    return config


def _with_tagging(config: FinetuneConfig, crf: bool, scheme: Scheme) -> FinetuneConfig:
    crf = crf and not config.label_smoothing if config.crf is None else config.crf
    return replace(config, crf=crf, scheme=config.scheme or scheme)


def transfer(model: Model, task: Task, examples: Iterable[Any], config: FinetuneConfig) -> Transfer:
    """A head that fits the task is kept."""
    shape, old, readout = model.config, model.description.head, choose_readout(config.readout, task, model)
    as_text = _as_text(model, task, config, bool(readout))
    if isinstance(shape, TransformerConfig) and not as_text:
        shape = replace(shape, decoder_layers=0)
    if config.dropout is not None:
        readout = readout and replace(readout, dropout=config.dropout)
        if isinstance(shape, TransformerConfig):
            shape = replace(shape, dropout=config.dropout, attention_dropout=config.dropout)
        elif isinstance(shape, ElmoConfig):
            shape = replace(shape, dropout=config.dropout)
    elmo, length = isinstance(shape, ElmoConfig), window_length(task, config.max_length, shape.max_length)
    if as_text:
        head, parts = Head(task, None, length, prompt=task.name), {} if config.scratch else model.weights
        return Transfer(Description(shape, model.description.vocab_size, head), head, model.tokenizer, parts)
    vectors = _word_vectors(model, config, bool(readout))
    if vectors and (elmo or config.scratch or not (config.freeze and config.model)):
        vectors = fit_vocabulary(vectors, task, examples, config.min_count, config.train.seed)
    head = Head(task, None, length, readout, config.layers == "mix", vectors.config.width if vectors and elmo else 0)
    family = family_of(shape) if isinstance(shape, TransformerConfig) else None
    bare = not (readout or head.mix or config.freeze or config.pooling in POOLERS)
    head = replace(head, neck=bool(family == "modernbert" and bare and their_head(task)))

    kept = task.through(old.task) if old and _layout(old) == _layout(head) and not config.scratch else None
    head = replace(head, task=kept or task, pooling=_pooling(model, head, config, bool(kept), family))
    given = {} if config.scratch else _taken_over(model.weights, bool(old and kept and head.pooling == old.pooling))
    if not vectors:
        return Transfer(Description(shape, model.description.vocab_size, head), head, model.tokenizer, given)
    assert isinstance(vectors.tokenizer, WordTokenizer)
    part, tokenizer = (
        "words" if elmo else "encoder",
        replace(vectors.tokenizer, spelled=elmo or bool(readout and readout.spells)),
    )
    description, given = Description(shape, vectors.description.vocab_size, head), given | {part: vectors.params}
    return Transfer(description, head, tokenizer, given)


def window_length(task: Task, asked: int | None, limit: int) -> int:
    require(asked is None or asked >= SHORTEST_ROW, f"--max_length must be {SHORTEST_ROW} or more.")
    require((asked or 0) <= limit, f"--max_length={asked} exceeds the model's {limit} tokens.")
    return asked or min(task.recipe.max_length, limit)


def _as_text(model: Model, task: Task, config: FinetuneConfig, has_readout: bool) -> bool:
    has_decoder = "decoder" in model.weights
    asked = [config.freeze, config.lora, config.pooling, config.layers == "mix", config.class_weights, config.windows]
    own_head = has_readout or any(asked)
    if config.as_text:
        require(has_decoder, "--as_text needs an encoder-decoder, such as T5.")
        require(can_be_text(task), "--as_text is for tasks with one label to a row, stsb and squad.")
        require(
            not own_head,
            "--as_text trains the whole model, and takes none of --freeze, --lora, --pooling, --layers=mix,"
            " --class_weights, --windows and a readout.",
        )
    return has_decoder and can_be_text(task) and not own_head and config.as_text is not False


def _taken_over(weights: Params, with_head: bool) -> Params:
    """ModernBERT's neck starts as the masked-LM head's own."""
    parts = ["encoder", "pooler", "neck", *(["readout", "mix", "head"] if with_head else [])]
    neck = (
        {"neck": {name: weights["masked_lm"][name] for name in ("transform", "norm")}} if "masked_lm" in weights else {}
    )
    return neck | {part: weights[part] for part in parts if part in weights}


def _word_vectors(model: Model, config: FinetuneConfig, has_readout: bool) -> Model | None:
    """Those that the run starts from: the model itself, or the ones beside ELMo."""
    if not isinstance(model.tokenizer, WordTokenizer):
        return None
    if isinstance(model.config, VectorsConfig):
        return no_vectors(model.config.width, model.tokenizer.lowercase) if config.scratch else model
    require(
        has_readout or not (config.vectors or config.vector_width), "Word vectors join ELMo in a readout. Give one."
    )
    if not (config.vectors or config.scratch) and config.vector_width is None and model.description.head:
        own = model.weights.get("words") if has_readout else None
        return as_vectors(own["tokens"], model.tokenizer) if own else None
    if config.vector_width == 0 or not has_readout:
        return None
    vectors = load_model(config.vectors, "--vectors") if config.vectors else no_vectors(config.vector_width or _WIDTH)
    found = type(vectors.config)
    require(found is VectorsConfig, f"--vectors={config.vectors} holds {NOUNS[found]}. Give word vectors.")
    assert isinstance(vectors.tokenizer, WordTokenizer)
    return as_vectors(np.asarray(vectors.params["tokens"]), replace(vectors.tokenizer, treebank=True))


def _pooling(model: Model, head: Head, config: FinetuneConfig, kept: bool, family: FamilyName | None) -> Pooling | None:
    if head.task.sees not in ("segments", "both"):
        require(not config.pooling, f"--pooling has no meaning for the task {head.task.name}. Leave it out.")
        return None
    old, readout = model.description.head, head.readout
    usual: Pooling = "last" if getattr(model.config, "causal", False) else "mean"
    if not config.freeze and (family or "pooler" in model.weights):
        usual = FAMILIES[family].pooling if family else "pooler"
    pooling = config.pooling or (
        old.pooling if old and kept else READOUTS[str(readout.kind)].pooling if readout else usual
    )
    choices = ("mean", "max", "sum") if readout else ("mean", "cls", "last", *map(str, POOLERS))
    require(pooling in choices, f"--pooling must be one of {', '.join(choices)} for this model.")
    blind = getattr(model.config, "causal", False) and pooling in ("cls", *POOLERS)
    require(not blind, f"--pooling={pooling} reads the first token, which in a causal model sees no other. Use last.")
    return pooling


def _layout(head: Head) -> object:
    """What decides the shapes of the weights between the encoder and the task's own."""
    return (
        head.prompt,
        head.neck,
        head.mix,
        head.words,
        head.readout and (head.readout.kind, head.readout.hidden, head.readout.characters),
    )
