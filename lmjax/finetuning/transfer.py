"""What a fine-tuning run takes over from a model, and what it builds on top."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lmjax.common.arrays import MIN_ROW_LENGTH, Params
from lmjax.common.errors import require
from lmjax.finetuning.baselines import READOUTS, choose_readout
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.head_rows import head_with_rows, shared_labels
from lmjax.finetuning.vocabulary import as_vectors, empty_word_vectors, fit_vocabulary
from lmjax.inference.loading import load_model
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.interop.hf.config import family_of
from lmjax.interop.hf.families.base import Family
from lmjax.metrics.entities import Scheme
from lmjax.models.elmo import ElmoConfig
from lmjax.models.encoders import NOUNS, EncoderConfig
from lmjax.models.pooling import POOLERS
from lmjax.models.sentence_embedding import EmbedderConfig
from lmjax.models.static_encoder import VectorsConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Task
from lmjax.tasks.base.text_to_text import can_be_text
from lmjax.tasks.catalog import find_task
from lmjax.tasks.classify import Classify
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.regress import Regress
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import WordTokenizer
from lmjax.workdir.run_record import read_data_record

logger = logging.getLogger(__name__)

_WIDTH = 100
_LONGEST_DEFAULT = 512  # tokens, for an embedder that reads thousands


class Transfer(NamedTuple):
    description: ModelDescription
    head: HeadConfig
    tokenizer: Tokenizer
    given: Params
    """The weights that are taken over."""


def starting_model(config: FinetuneConfig) -> Model:
    find_task(config.task).with_options(config)  # a mistake in these is named before anything is downloaded
    missing = "`model` is missing. Give a workdir, a model's folder, a hub name or a file of word vectors"
    require(config.model or config.readout.kind, f"{missing}; or a baseline, such as `config=bilstm`.")
    require(config.model or config.vector_width != 0, "`vector_width` must be positive, unless `model` is ELMo.")
    model = (
        load_model(str(config.model), "model") if config.model else empty_word_vectors(config.vector_width or _WIDTH)
    )
    noun = NOUNS[type(model.config)]
    if not isinstance(model.config, ElmoConfig):
        require(
            not config.model or config.vector_width is None,
            "`vector_width` is for random word vectors, and `model` has its own.",
        )
        require(not config.vectors, f"`vectors` go beside ELMo, not {noun}. To use them alone, give them as `model`.")
    require(not config.lora or isinstance(model.config, TransformerConfig), f"`lora` is for a transformer, not {noun}.")
    require(config.layers != "mix" or model.config.layers, "Word vectors have no layers to mix. Leave out `layers`.")
    return model


def with_model_defaults(config: FinetuneConfig, model: Model) -> FinetuneConfig:
    """ELMo is frozen, and tags through a CRF, as in its paper. A fine-tuned tagger keeps its CRF and scheme."""
    is_elmo = isinstance(model.config, ElmoConfig)
    old = model.description.head
    if config.freeze is None:
        config = replace(config, freeze=is_elmo and not config.scratch)
    if config.layers is None:
        config = replace(config, layers="mix" if _mixes_by_default(config, model) else "top")
    if old and isinstance(old.task, Tag) and old.task.name == config.task:
        return _with_tagging(config, old.task.crf, old.task.scheme)
    if is_elmo and config.readout.kind != "none" and isinstance(find_task(config.task), Tag):
        return _with_tagging(config, True, "bioes")
    return config


def _mixes_by_default(config: FinetuneConfig, model: Model) -> bool:
    """ELMo's layers and a frozen encoder's are mixed, unless the head is to read the model's own embedding."""
    if model.description.head:
        return model.description.head.mix
    if not (model.config.layers and (isinstance(model.config, ElmoConfig) or config.freeze)):
        return False
    task = find_task(config.task)
    if config.readout.kind not in (None, "none") or not _embedding_for_head(model, task, config):
        return True
    # The first release mixed an embedder's layers too, and a run that it began goes on as it was.
    return read_data_record(config.workdir_name)["rules_version"] == 1


def _with_tagging(config: FinetuneConfig, crf: bool, scheme: Scheme) -> FinetuneConfig:
    crf = crf and not config.label_smoothing if config.crf is None else config.crf
    return replace(config, crf=crf, scheme=config.scheme or scheme)


def transfer(model: Model, task: Task, examples: Iterable[Any], config: FinetuneConfig) -> Transfer:
    """Describes the model to fine-tune, and gives the weights that it starts from.

    A trained head that fits the task is kept. Of a head for other labels, the rows of the shared labels are kept.
    """
    readout = choose_readout(config.readout, task, model)
    as_text = _as_text(model, task, config, bool(readout))
    shape = _encoder_config(model.config, config.dropout, keeps_decoder=as_text)
    if readout and config.dropout is not None:
        readout = replace(readout, dropout=config.dropout)
    length = window_length(task, config.max_length, shape.max_length)
    if as_text:
        head = HeadConfig(task, None, length, prompt=task.name)
        given = {} if config.scratch else model.weights
        return Transfer(ModelDescription(shape, model.description.vocab_size, head), head, model.tokenizer, given)

    is_elmo = isinstance(shape, ElmoConfig)
    vectors = _word_vectors(model, config, bool(readout))
    if vectors and (is_elmo or config.scratch or not (config.freeze and config.model)):
        vectors = fit_vocabulary(vectors, task, examples, config.min_count, config.train.seed)
    words = vectors.config.width if vectors and is_elmo else 0
    family = family_of(shape)
    head = HeadConfig(task, None, length, readout, mix=config.layers == "mix", words=words)
    head = _with_lower_layers(head, model, config, family)
    head, given = _with_trained_weights(head, model, examples, config, family)
    description = ModelDescription(shape, model.description.vocab_size, head, _kept_embedding(model, head, config))
    if not vectors:
        return Transfer(description, head, model.tokenizer, given)
    assert isinstance(vectors.tokenizer, WordTokenizer)
    tokenizer = replace(vectors.tokenizer, spelled=is_elmo or bool(readout and readout.spells))
    given["words" if is_elmo else "encoder"] = vectors.params
    return Transfer(replace(description, vocab_size=vectors.description.vocab_size), head, tokenizer, given)


def _encoder_config(shape: EncoderConfig, dropout: float | None, keeps_decoder: bool) -> EncoderConfig:
    """Gives the encoder's settings for the run. `dropout` replaces each of the model's own rates."""
    if isinstance(shape, TransformerConfig) and not keeps_decoder:
        shape = replace(shape, decoder_layers=0)
    if dropout is not None and isinstance(shape, TransformerConfig):
        return replace(shape, dropout=dropout, attention_dropout=dropout, embedding_dropout=None, head_dropout=None)
    if dropout is not None and isinstance(shape, ElmoConfig):
        return replace(shape, dropout=dropout)
    return shape


def _embedding_for_head(model: Model, task: Task, config: FinetuneConfig) -> EmbedderConfig | None:
    """Gives a sentence embedder's steps, if a classifier or a regressor on it is to read its vectors."""
    embedding = model.description.embedding
    if not (embedding and embedding.is_supported and isinstance(task, Classify | MultiLabel | Regress)):
        return None
    if config.scratch or config.pooling not in (None, embedding.pooling):
        return None
    old = model.description.head
    if old and old.pooling and not old.embedding and not config.pooling:  # The encoder was tuned to another pooling.
        return None
    return embedding


def _with_lower_layers(head: HeadConfig, model: Model, config: FinetuneConfig, family: Family | None) -> HeadConfig:
    """Adds what lies between the encoder's top layer and the task's own: an embedder's steps, or ModernBERT's neck."""
    if head.readout or head.mix:
        return head
    if embedding := _embedding_for_head(model, head.task, config):
        own_length = min(embedding.max_length or model.config.max_length, model.config.max_length)
        length = config.max_length or min(own_length, _LONGEST_DEFAULT)
        return replace(head, embedding=embedding, max_length=length)
    has_neck = family and family.has_head_transform and not config.freeze and config.pooling not in POOLERS
    return replace(head, neck=bool(has_neck and head.task.transformers_head))


def _with_trained_weights(
    head: HeadConfig, model: Model, examples: Iterable[Any], config: FinetuneConfig, family: Family | None
) -> tuple[HeadConfig, Params]:
    """Completes the head's description from the model's own head, and gives the weights that the run starts from."""
    old = model.description.head
    if config.scratch:
        return replace(head, pooling=_pooling(model, head, config, family)), {}
    given = _encoder_weights(model.weights)
    if old and old.activation and head.task.sees == "segments":  # A cross-encoder stays one.
        head = replace(head, activation="identity")
    if not old or _layout(old) != _layout(head):
        return replace(head, pooling=_pooling(model, head, config, family)), given

    if old.activation and not config.max_length:
        head = replace(head, max_length=min(old.max_length, _LONGEST_DEFAULT))
    keeps_sigmoid = _ends_in_sigmoid(old, head.task, examples)
    task = head.task
    if keeps_sigmoid and isinstance(task, Regress):  # A sigmoid cannot give standardised targets.
        task = replace(task, mean=0.0, std=1.0)
    kept = task.with_head_of(old.task)  # the task as the trained head answers it, or None if that head does not fit
    rescaled = None if kept else _rescaled_regressor(task, old.task, model.weights.get("head", {}))
    kept = task if rescaled else kept
    shared = {} if kept else shared_labels(task, old.task)
    trained_pooling = old.pooling if kept or shared else None
    head = replace(head, task=kept or head.task, pooling=_pooling(model, head, config, family, trained_pooling))
    if not (kept or shared) or head.pooling != old.pooling:
        return head, given
    given |= {part: model.weights[part] for part in ("readout", "mix", "head") if part in model.weights}
    if rescaled:
        given["head"] = rescaled
    if shared:
        given["head"] = head_with_rows(task, model.weights["head"], shared, config.train.seed)
        logger.info(f"The head keeps what it has learned of {len(shared):,} labels, which the data has too.")
    if keeps_sigmoid:
        head = replace(head, activation="sigmoid")
    return head, given


def _ends_in_sigmoid(trained: HeadConfig, task: Task, examples: Iterable[Any]) -> bool:
    """Whether a cross-encoder's logits meet the targets through a sigmoid: its own, or one for targets of 0 and 1."""
    if not (isinstance(task, Regress) and isinstance(trained.task, Regress)):
        return False
    if trained.activation == "sigmoid":
        return all(0 <= example.label <= 1 for example in examples)
    gives_logits = trained.activation == "identity" and (trained.task.mean, trained.task.std) == (0, 1)
    return gives_logits and all(example.label in (0, 1) for example in examples)


def _rescaled_regressor(task: Task, trained: Task, weights: Params) -> Params | None:
    """Gives the head that starts from an imported regressor's very values, in the task's standardised units."""
    if not (isinstance(task, Regress) and isinstance(trained, Regress) and task.takes_texts_of(trained)):
        return None
    if not trained.any_texts:  # A regressor of our own whose scale is so different has learned another quantity.
        return None
    layer = weights["segment"]
    return {"segment": {"kernel": layer["kernel"] / task.std, "bias": (layer["bias"] - task.mean) / task.std}}


def _kept_embedding(model: Model, head: HeadConfig, config: FinetuneConfig) -> EmbedderConfig | None:
    """Gives the way in which the fine-tuned model embeds texts. It loses the layers that its head does not train."""
    embedding = model.description.embedding
    if not embedding or config.scratch:
        return None
    if head.embedding or not embedding.has_weights:
        return embedding
    logger.info("The head does not read the model's own embedding, so the new model lacks that one's dense layers.")
    return replace(embedding, layers=(), truncate_dim=None)


def window_length(task: Task, asked: int | None, limit: int) -> int:
    require(asked is None or asked >= MIN_ROW_LENGTH, f"`max_length` must be {MIN_ROW_LENGTH} or more.")
    require((asked or 0) <= limit, f"`max_length={asked}` exceeds the model's {limit} tokens.")
    return asked or min(task.finetune_defaults.max_length, limit)


def _as_text(model: Model, task: Task, config: FinetuneConfig, has_readout: bool) -> bool:
    has_decoder = "decoder" in model.weights
    asked = [config.freeze, config.lora, config.pooling, config.layers == "mix", config.class_weights, config.windows]
    own_head = has_readout or any(asked)
    if config.as_text:
        require(has_decoder, "`as_text` needs an encoder-decoder, such as T5.")
        require(can_be_text(task), "`as_text` is for tasks with one label to a row, stsb and squad.")
        require(
            not own_head,
            "`as_text` trains the whole model, and takes none of `freeze`, `lora`, `pooling`, `layers=mix`,"
            " `class_weights`, `windows` and a readout.",
        )
    return has_decoder and can_be_text(task) and not own_head and config.as_text is not False


def _encoder_weights(weights: Params) -> Params:
    """Gives the parts that serve any task. ModernBERT's neck starts as the masked-LM head's own."""
    parts: Params = {part: weights[part] for part in ("encoder", "pooler", "neck", "embedding") if part in weights}
    if "masked_lm" in weights:
        parts.setdefault("neck", {name: weights["masked_lm"][name] for name in ("transform", "norm")})
    return parts


def _word_vectors(model: Model, config: FinetuneConfig, has_readout: bool) -> Model | None:
    """Those that the run starts from: the model itself, or the ones beside ELMo."""
    if not isinstance(model.tokenizer, WordTokenizer):
        return None
    if isinstance(model.config, VectorsConfig):
        return empty_word_vectors(model.config.width, model.tokenizer.lowercase) if config.scratch else model
    require(
        has_readout or not (config.vectors or config.vector_width), "Word vectors join ELMo in a readout. Give one."
    )
    if not (config.vectors or config.scratch) and config.vector_width is None and model.description.head:
        own = model.weights.get("words") if has_readout else None
        return as_vectors(own["tokens"], model.tokenizer) if own else None
    if config.vector_width == 0 or not has_readout:
        return None
    vectors = (
        load_model(config.vectors, "vectors") if config.vectors else empty_word_vectors(config.vector_width or _WIDTH)
    )
    found = type(vectors.config)
    require(found is VectorsConfig, f"`vectors={config.vectors}` holds {NOUNS[found]}. Give word vectors.")
    assert isinstance(vectors.tokenizer, WordTokenizer)
    return as_vectors(np.asarray(vectors.params["tokens"]), replace(vectors.tokenizer, treebank=True))


def _pooling(
    model: Model, head: HeadConfig, config: FinetuneConfig, family: Family | None, trained: str | None = None
) -> str | None:
    """Chooses how the head pools a text's tokens. `trained` is the pooling of a head whose weights can be kept."""
    if head.task.sees not in ("segments", "both"):
        require(not config.pooling, f"`pooling` has no meaning for the task {head.task.name}. Leave it out.")
        return None
    if head.embedding:
        return head.embedding.pooling
    readout = head.readout
    usual = READOUTS[str(readout.kind)].pooling if readout else _usual_pooling(model, config, family)
    pooling = config.pooling or trained or usual
    choices = ("mean", "max", "sum") if readout else ("mean", "cls", "last", *map(str, POOLERS))
    require(pooling in choices, f"`pooling` must be one of {', '.join(choices)} for this model.")
    blind = getattr(model.config, "causal", False) and pooling in ("cls", *POOLERS)
    require(not blind, f"`pooling={pooling}` reads the first token, which in a causal model sees no other. Use last.")
    return pooling


def _usual_pooling(model: Model, config: FinetuneConfig, family: Family | None) -> str:
    """Gives the default pooling. An embedder has never trained its pooler, and a frozen encoder cannot adapt to one."""
    embedding = None if config.scratch else model.description.embedding
    if embedding and embedding.pooling in ("mean", "cls", "last"):
        return embedding.pooling
    if not (config.freeze or embedding):
        if family:
            return family.default_pooling
        if "pooler" in model.weights:
            return "pooler"
    return "last" if getattr(model.config, "causal", False) else "mean"


def _layout(head: HeadConfig) -> object:
    """What decides the shapes of the weights between the encoder and the task's own."""
    return (
        head.prompt,
        head.neck,
        head.embedding,
        head.mix,
        head.words,
        head.readout and (head.readout.kind, head.readout.hidden, head.readout.characters),
    )
