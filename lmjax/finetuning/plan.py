"""The model that fine-tuning trains by default, from functions that read no file and no weights.

`make_plan` decides what model is trained and which weights it starts from. `with_tagging_defaults` comes before it,
since a tagger's scheme decides how its data is read. `schedule.py` comes after it, with the budget and the rates.

A setting that the user gives always wins. The numbers that differ by task are in `Task.finetune_defaults`, and those
that differ by transformer family are in that family's file under `interop/hf/families/`. `head_reuse.py` says when a
trained head is kept, and `classifier/recipe.py` what a classifier's run adds. Only `dtype` is left to the
hardware, in `training/precision.py`.

A window is one input of the encoder: a whole example, or a piece of a long one. A readout is a network, such as a
BiLSTM, that is trained from scratch between the encoder and the head. A neck is ModernBERT's dense layer and norm
before the head. Of the encoders, ELMo and CoVe have `is_feature_extractor`. Word vectors and static embedders are
not `is_contextual`. Word vectors, ELMo and CoVe have `reads_words`.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lmjax.data.batching.packing import round_up
from lmjax.finetuning import checks
from lmjax.finetuning.classifier.recipe import (
    PLAIN_RECIPE,
    ClassifierRecipe,
    has_too_few_rows_to_tune,
    plan_classifier,
    with_pair_defaults,
)
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.head_reuse import HeadReuse, find_head_reuse, has_same_layers
from lmjax.finetuning.summaries import DataSummary, ModelSummary
from lmjax.inference.max_length import check_max_length
from lmjax.inference.saved_model import ModelDescription
from lmjax.interop.hf.config import family_of
from lmjax.models.cove_config import CoveConfig
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.models.encoder_config import EncoderConfig, Pooling, is_word_vectors, takes_word_vectors
from lmjax.models.pooling import POOLERS
from lmjax.models.readout_config import ReadoutConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.model_support import Tagging
from lmjax.tasks.base.task import Task

RANDOM_VECTOR_WIDTH = 100
_MAX_INHERITED_LENGTH = 512  # Some embedders and cross-encoders read thousands of tokens, which is slow to train on.


class ReadoutDefaults(NamedTuple):
    """The settings that differ between the kinds of readout."""

    pooling: Pooling
    dropout: float
    learning_rate: float


_READOUT_DEFAULTS = {
    "bag": ReadoutDefaults(pooling="sum", dropout=0.0, learning_rate=1e-3),
    "mean": ReadoutDefaults(pooling="mean", dropout=0.3, learning_rate=2e-3),
    "bilstm": ReadoutDefaults(pooling="max", dropout=0.5, learning_rate=4e-3),
    "reader": ReadoutDefaults(pooling="max", dropout=0.2, learning_rate=3e-3),
}


@dataclass(frozen=True)
class WordVectorsPlan:
    """The word vectors that a run trains: the encoder itself, or a second input beside ELMo."""

    source: Literal["model", "vectors", "random"]
    """The setting that names the vectors, unless they are random."""
    width: int
    adds_task_words: bool = True
    """Whether the training texts' words that have no vector get a random one."""


@dataclass(frozen=True)
class Plan:
    """The model that a run trains, and the weights that it starts from."""

    config: FinetuneConfig
    """The user's config with `freeze`, `layers` and `train.batch_size` filled in."""
    encoder: EncoderConfig
    head: HeadConfig
    """The task, pooling and maximum length, and the layers between the encoder and the task's output layer."""
    kept_parts: tuple[str, ...]
    """The parts of the weights that start from the model's. Any other part starts at random."""
    head_reuse: HeadReuse | None = None
    """How the model's trained output layer is adapted to the task, if "head" is among the kept parts."""
    word_vectors: WordVectorsPlan | None = None
    embedding: EmbedderConfig | None = None
    """How the fine-tuned model embeds texts, if it started as a sentence embedder."""
    classifier: ClassifierRecipe = PLAIN_RECIPE


def with_tagging_defaults(config: FinetuneConfig, model: ModelDescription, task: Task) -> FinetuneConfig:
    """Fills in `crf` and `scheme` where the model suggests them. Otherwise a tagger has no CRF, and learns IOB2."""
    if model.head and model.head.task.tagging and model.head.task.name == config.task:
        default = model.head.task.tagging  # A tagger that is trained further keeps its head.
    elif task.is_tagger and model.config.is_feature_extractor and config.readout.kind != "none":
        default = Tagging(crf=True, scheme="bioes")  # This is the tagger of ELMo's paper.
    else:
        return config
    crf = config.crf
    if crf is None:
        crf = default.crf and not config.label_smoothing  # A CRF's loss cannot be smoothed.
    return replace(config, crf=crf, scheme=config.scheme or default.scheme)


def make_plan(config: FinetuneConfig, model: ModelSummary, data: DataSummary, num_devices: int = 1) -> Plan:
    """Decides what is trained on top of the encoder, how texts are read, what is frozen and which weights are kept."""
    plan = _plan_model(config, model, data)
    train = replace(plan.config.train, batch_size=_batch_size(plan, num_devices))
    return replace(plan, config=replace(plan.config, train=train))


def _plan_model(config: FinetuneConfig, model: ModelSummary, data: DataSummary) -> Plan:
    """Returns the plan without its batch size, which depends on the rest."""
    task = data.task
    config = replace(config, freeze=_freeze(config, model, data))
    config = replace(config, layers=_layers(config, model, data))
    readout = _readout(config, model, task)
    checks.check_head_settings(config, model, task, readout)

    if _writes_answers(config, model, task, readout):
        head = HeadConfig(task, pooling=None, max_length=_max_length(config, model, task), prompt=task.name)
        kept_parts = _kept_parts(config, model, head)
        classifier = plan_classifier(config, data, head, kept_parts)
        return Plan(config, _encoder(config, model), head, kept_parts, classifier=classifier)

    encoder = _encoder(config, model).without_decoder()
    word_vectors = _word_vectors(config, model, readout)
    max_length = _max_length(config, model, task)
    head = HeadConfig(task, pooling=None, max_length=max_length, readout=readout, mix=config.layers == "mix")
    if word_vectors and encoder.is_contextual:
        head = replace(head, words=word_vectors.width)
    head = _with_pretrained_top_layers(head, config, model, encoder)
    head, head_reuse = _with_trained_head(head, config, model, data)
    head = replace(head, pooling=_pooling(head, config, model, encoder, head_reuse))
    if head_reuse and head_reuse.pooling != head.pooling:
        head_reuse = None  # The trained weights expect the vectors of another pooling.
    if head_reuse and head_reuse.ends_in_sigmoid:
        head = replace(head, activation="sigmoid")
    kept_parts = _kept_parts(config, model, head, head_reuse)
    embedding = _saved_embedding(config, model, head)
    classifier = plan_classifier(config, data, head, kept_parts)
    if encoder.is_contextual:
        classifier = with_pair_defaults(classifier, config, data, head)
    return Plan(config, encoder, head, kept_parts, head_reuse, word_vectors, embedding, classifier)


def _freeze(config: FinetuneConfig, model: ModelSummary, data: DataSummary) -> bool:
    """By default ELMo and CoVe are frozen, as in their papers, and so is an embedder that classifies very few rows."""
    if config.freeze is not None:
        return config.freeze
    is_plain_embedder = _sentence_embedding(config, model, data.task) and not model.description.head
    has_linear_head = config.readout.kind in (None, "none") and config.layers != "mix" and not config.as_text
    if is_plain_embedder and has_linear_head and has_too_few_rows_to_tune(config, data):
        return True
    return model.description.config.is_feature_extractor and not config.scratch


def _layers(config: FinetuneConfig, model: ModelSummary, data: DataSummary) -> Literal["mix", "top"]:
    """The head reads a learned mix of the layers of ELMo or a frozen encoder, whose top layer may not suit the task."""
    encoder = model.description.config
    trained_head = model.description.head
    if config.layers:
        return config.layers
    if trained_head:
        return "mix" if trained_head.mix else "top"
    if isinstance(encoder, CoveConfig):  # Its paper reads the top layer, which has the word vectors too.
        return "top"
    is_elmo_or_frozen = encoder.is_feature_extractor or config.freeze
    if not (encoder.is_contextual and is_elmo_or_frozen):
        return "top"
    # A sentence embedder's own vector serves better than a mix. The first release mixed its layers all the same.
    has_readout = config.readout.kind not in (None, "none")
    if _sentence_embedding(config, model, data.task) and not has_readout and not data.resumes_v1_run:
        return "top"
    return "mix"


def _batch_size(plan: Plan, num_devices: int) -> int:
    """The batch size is the recipe's or the task's, rounded up so that devices and micro-batches get equal shares."""
    train = plan.config.train
    if train.batch_size:
        return train.batch_size
    default = plan.classifier.batch_size or plan.head.task.finetune_defaults.batch_size
    return round_up(default, num_devices * train.accumulation)


def _readout(config: FinetuneConfig, model: ModelSummary, task: Task) -> ReadoutConfig | None:
    """An encoder of words gets the task's readout, such as a BiLSTM, under the head. A transformer needs none."""
    encoder = model.description.config
    trained_head = model.description.head
    readout = _with_trained_readout(config.readout, trained_head, task)
    kind = readout.kind
    if kind is None and encoder.reads_words and not trained_head:
        kind = task.finetune_defaults.readout
    if kind is None or kind == "none":
        checks.check_no_readout_needed(readout, encoder)
        return None

    defaults = ReadoutConfig(hidden=100, characters=0, dropout=_READOUT_DEFAULTS[kind].dropout, word_dropout=0.1)
    if task.is_tagger and encoder.reads_words and kind == "bilstm":
        defaults = replace(defaults, characters=25)  # A tagger knows a new name by its spelling (Lample et al. 2016).
    if task.is_tagger and takes_word_vectors(encoder):
        # With little dropout, a tagger memorises names by their word vectors and ignores ELMo, which new names need.
        defaults = replace(defaults, word_dropout=0.35)
    if config.dropout is not None:
        readout = replace(readout, dropout=config.dropout)
    return _fill_unset(replace(readout, kind=kind), defaults)


def _with_trained_readout(readout: ReadoutConfig, trained_head: HeadConfig | None, task: Task) -> ReadoutConfig:
    """A fine-tuned model keeps its readout's settings, except those that differ between taggers and other tasks."""
    if not (trained_head and trained_head.readout) or readout.kind not in (None, trained_head.readout.kind):
        return readout
    trained = trained_head.readout
    if trained_head.task.is_tagger != task.is_tagger:
        trained = replace(trained, characters=None, word_dropout=None)
    return _fill_unset(readout, trained)


def _fill_unset(readout: ReadoutConfig, defaults: ReadoutConfig) -> ReadoutConfig:
    return replace(defaults, **{name: value for name, value in vars(readout).items() if value is not None})


def _writes_answers(config: FinetuneConfig, model: ModelSummary, task: Task, readout: ReadoutConfig | None) -> bool:
    """An encoder-decoder writes its answers as text, as T5 was trained to, unless a setting calls for a head."""
    if config.as_text is not None:
        return config.as_text
    return "decoder" in model.parts and task.can_be_text and not checks.needs_head(config, readout)


def _encoder(config: FinetuneConfig, model: ModelSummary) -> EncoderConfig:
    """The encoder keeps its own dropout rates, unless `dropout` replaces them all."""
    if config.dropout is None:
        return model.description.config
    return model.description.config.with_dropout(config.dropout)


def _max_length(config: FinetuneConfig, model: ModelSummary, task: Task) -> int:
    """The length is the task's, within the encoder's limit.

    A sentence embedder brings its own in `_with_pretrained_top_layers`, and a cross-encoder in `_with_trained_head`.
    """
    limit = model.description.config.max_length
    if config.max_length is None:
        return min(task.finetune_defaults.max_length, limit)
    check_max_length(config.max_length, limit)
    return config.max_length


def _word_vectors(config: FinetuneConfig, model: ModelSummary, readout: ReadoutConfig | None) -> WordVectorsPlan | None:
    """Word vectors are the encoder itself, or join ELMo's vectors at the readout's input, as in ELMo's paper."""
    encoder = model.description.config
    trained_head = model.description.head
    if is_word_vectors(encoder):
        if config.scratch or not config.model:
            return WordVectorsPlan("random", encoder.width)
        # A frozen table could not learn a vector for a new word.
        return WordVectorsPlan("model", encoder.width, adds_task_words=not config.freeze)

    if not (takes_word_vectors(encoder) and readout) or config.vector_width == 0:
        return None
    if model.vectors_width:
        return WordVectorsPlan("vectors", model.vectors_width)
    if config.vector_width or config.scratch or not trained_head:
        return WordVectorsPlan("random", config.vector_width or RANDOM_VECTOR_WIDTH)
    if "words" in model.parts:  # A fine-tuned ELMo keeps the vectors that it has, and does without if it has none.
        return WordVectorsPlan("model", trained_head.words)
    return None


def _sentence_embedding(config: FinetuneConfig, model: ModelSummary, task: Task) -> EmbedderConfig | None:
    """A classifier or regressor on a sentence embedder reads the embedder's vector, unless it is to pool otherwise."""
    embedding = model.description.embedding
    trained_head = model.description.head
    if config.scratch or not (embedding and embedding.is_supported and task.reads_sentence_embedding):
        return None
    if config.pooling and config.pooling != embedding.pooling:
        return None
    was_tuned_to_other_pooling = trained_head and trained_head.pooling and not trained_head.embedding
    if was_tuned_to_other_pooling and not config.pooling:
        return None
    return embedding


def _with_pretrained_top_layers(
    head: HeadConfig, config: FinetuneConfig, model: ModelSummary, encoder: EncoderConfig
) -> HeadConfig:
    """Puts a sentence embedder's pooling and layers, or else the family's neck, under a head on the top layer."""
    if head.readout or head.mix:
        return head
    embedding = _sentence_embedding(config, model, head.task)
    if embedding:
        own_length = min(embedding.max_length or encoder.max_length, encoder.max_length, _MAX_INHERITED_LENGTH)
        return replace(head, embedding=embedding, max_length=config.max_length or own_length)
    family = family_of(encoder)
    if config.freeze or config.pooling in POOLERS or not head.task.transformers_head:
        return head
    return replace(head, neck=family is not None and family.has_head_transform)


def _with_trained_head(
    head: HeadConfig, config: FinetuneConfig, model: ModelSummary, data: DataSummary
) -> tuple[HeadConfig, HeadReuse | None]:
    """A fine-tuned model's head is trained further if it fits the task. A cross-encoder stays one, with its length."""
    trained_head = model.description.head
    if config.scratch or not trained_head:
        return head, None
    is_cross_encoder = trained_head.activation is not None
    if is_cross_encoder and not head.task.uses_token_outputs:
        head = replace(head, activation="identity")
    if not has_same_layers(head, trained_head):
        return head, None
    if is_cross_encoder and not config.max_length:
        head = replace(head, max_length=min(trained_head.max_length, _MAX_INHERITED_LENGTH))
    head_reuse = find_head_reuse(head.task, trained_head, data.target_range)
    if head_reuse:
        head = replace(head, task=head_reuse.task)
    return head, head_reuse


def _pooling(
    head: HeadConfig, config: FinetuneConfig, model: ModelSummary, encoder: EncoderConfig, head_reuse: HeadReuse | None
) -> str | None:
    """The pooling is that of a head whose weights can be kept, else the readout's, else the encoder's."""
    if not head.task.uses_pooled_output:
        return None
    if head.embedding:
        return head.embedding.pooling
    pooling: str
    if config.pooling:
        pooling = config.pooling
    elif head_reuse and head_reuse.pooling:
        pooling = head_reuse.pooling
    elif head.readout:
        pooling = readout_defaults(head.readout).pooling
    else:
        pooling = _encoder_pooling(config, model, encoder)
    checks.check_pooling(pooling, head.readout, encoder)
    return pooling


def _encoder_pooling(config: FinetuneConfig, model: ModelSummary, encoder: EncoderConfig) -> str:
    """An encoder pools as its family does, and otherwise by the mean.

    A sentence embedder has never trained its family's pooler, and a frozen encoder cannot adapt to a pooler.
    """
    embedding = None if config.scratch else model.description.embedding
    if embedding and embedding.pooling in ("mean", "cls", "last"):
        return embedding.pooling
    if not (config.freeze or embedding):
        family = family_of(encoder)
        if family:
            return family.default_pooling
        if "pooler" in model.parts:
            return "pooler"
    if encoder.causal:
        return "last"  # Only the last token has seen the whole text.
    return "mean"


def _kept_parts(
    config: FinetuneConfig, model: ModelSummary, head: HeadConfig, head_reuse: HeadReuse | None = None
) -> tuple[str, ...]:
    """Every part of the model that the new one has a use for is kept, unless the run starts from scratch."""
    if config.scratch or not config.model:
        return ()
    if head.prompt:
        return tuple(sorted(model.parts))
    useful_parts = ["encoder"]
    if head.pooling in POOLERS:
        useful_parts.append("pooler")
    if head.embedding:
        useful_parts.append("embedding")
    if head.neck:
        useful_parts.append("neck")
    if head_reuse:
        useful_parts += ["mix", "readout", "head"]
    available_parts = set(model.parts)
    if "masked_lm" in model.parts:
        available_parts.add("neck")  # ModernBERT's task heads share their dense layer with its masked-LM head.
    return tuple(part for part in useful_parts if part in available_parts)


def _saved_embedding(config: FinetuneConfig, model: ModelSummary, head: HeadConfig) -> EmbedderConfig | None:
    """A fine-tuned embedder still embeds in its own way, but loses the dense layers that its head does not train."""
    embedding = model.description.embedding
    if config.scratch or not embedding:
        return None
    if head.embedding or not embedding.has_weights:
        return embedding
    return replace(embedding, layers=(), truncate_dim=None)


def readout_defaults(readout: ReadoutConfig) -> ReadoutDefaults:
    """Returns the pooling, dropout and learning rate that suit the readout's kind."""
    return _READOUT_DEFAULTS[str(readout.kind)]
