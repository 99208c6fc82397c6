"""Every default of fine-tuning, as pure functions that read no file and no weights.

`make_plan` decides what model is trained and which weights it starts from. Two decisions cannot be made at that
moment. `with_tagging_defaults` comes earlier, since a tagger's scheme decides how its data is read. `plan_schedule`
comes later, since the steps in an epoch depend on how many windows the planned length cuts the texts into.

A setting that the user gives always wins. The numbers that differ by task are in `Task.finetune_defaults`, and those
that differ by transformer family are in that family's file under `interop/hf/families/`. `head_reuse.py` says when a
trained head is kept, and `classifier/recipe.py` what a classifier's run adds. Only `dtype` is left to the
hardware, in `training/precision.py`.

A window is one input of the encoder: a whole example, or a piece of a long one. A readout is a network, such as a
BiLSTM, that is trained from scratch between the encoder and the head. A neck is ModernBERT's dense layer and norm
before the head. Of the encoders, only ELMo `is_feature_extractor`. Word vectors and static embedders are not
`is_contextual`. Word vectors and ELMo have `reads_words`.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lmjax.finetuning import checks
from lmjax.finetuning.classifier.recipe import PLAIN_RECIPE, ClassifierRecipe, plan_classifier
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.head_reuse import HeadReuse, find_head_reuse, has_same_layers
from lmjax.finetuning.summaries import DataSummary, ModelSummary
from lmjax.inference.max_length import check_max_length
from lmjax.inference.saved_model import ModelDescription
from lmjax.interop.hf.config import family_of
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.encoders import EncoderConfig, is_word_vectors
from lmjax.models.pooling import POOLERS, Pooling
from lmjax.models.sentence_embedding import EmbedderConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.model_support import Tagging
from lmjax.tasks.base.task import Task

RANDOM_VECTOR_WIDTH = 100
_MAX_INHERITED_LENGTH = 512  # Some embedders and cross-encoders read thousands of tokens, which is slow to train on.

_BERT_BASE_RATE = 4e-5
_RATE_SIZE_EXPONENT = -0.6  # The rate is then 9e-5 for 6 layers of width 384, and 3e-4 for 2 layers of width 128.
_MIN_RATE = 2e-5
_MAX_RATE = 1e-3
_MAX_LORA_RATE = 2e-3
_FROZEN_ENCODER_RATE = 5e-3
_STATIC_EMBEDDER_RATE = 3e-3


class _ReadoutDefaults(NamedTuple):
    pooling: Pooling
    dropout: float
    learning_rate: float


_READOUT_DEFAULTS = {
    "bag": _ReadoutDefaults(pooling="sum", dropout=0.0, learning_rate=1e-3),
    "mean": _ReadoutDefaults(pooling="mean", dropout=0.3, learning_rate=2e-3),
    "bilstm": _ReadoutDefaults(pooling="max", dropout=0.5, learning_rate=4e-3),
    "reader": _ReadoutDefaults(pooling="max", dropout=0.2, learning_rate=3e-3),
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


@dataclass(frozen=True)
class Schedule:
    """How long a run trains, at what rates, and how often it is evaluated."""

    steps_per_epoch: int
    epochs: float | None
    """It is None if the user gave the budget in steps or minutes."""
    learning_rate: float
    head_learning_rate: float
    eval_every: int | None
    """With None, the trainer evaluates after each fifth of the budget, within 200 and 10,000 steps."""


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
    task = data.task
    config = replace(config, freeze=_freeze(config, model))
    config = replace(config, layers=_layers(config, model, data))
    config = replace(config, train=replace(config.train, batch_size=_batch_size(config, task, num_devices)))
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
    return Plan(config, encoder, head, kept_parts, head_reuse, word_vectors, embedding, classifier)


def _freeze(config: FinetuneConfig, model: ModelSummary) -> bool:
    """By default only pretrained ELMo is frozen, as in its paper."""
    if config.freeze is not None:
        return config.freeze
    return model.description.config.is_feature_extractor and not config.scratch


def _layers(config: FinetuneConfig, model: ModelSummary, data: DataSummary) -> Literal["mix", "top"]:
    """The head reads a learned mix of the layers of ELMo or a frozen encoder, whose top layer may not suit the task."""
    encoder = model.description.config
    trained_head = model.description.head
    if config.layers:
        return config.layers
    if trained_head:
        return "mix" if trained_head.mix else "top"
    is_elmo_or_frozen = encoder.is_feature_extractor or config.freeze
    if not (encoder.is_contextual and is_elmo_or_frozen):
        return "top"
    # A sentence embedder's own vector serves better than a mix. The first release mixed its layers all the same.
    has_readout = config.readout.kind not in (None, "none")
    if _sentence_embedding(config, model, data.task) and not has_readout and not data.resumes_v1_run:
        return "top"
    return "mix"


def _batch_size(config: FinetuneConfig, task: Task, num_devices: int) -> int:
    """The batch size is the task's, rounded up so that all devices and micro-batches get equal shares."""
    if config.train.batch_size:
        return config.train.batch_size
    num_shares = num_devices * config.train.accumulation
    return math.ceil(task.finetune_defaults.batch_size / num_shares) * num_shares


def _readout(config: FinetuneConfig, model: ModelSummary, task: Task) -> ReadoutConfig | None:
    """Word vectors and ELMo get the task's readout, such as a BiLSTM, under the head. A transformer needs none."""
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
    if task.is_tagger and encoder.is_feature_extractor:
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

    if not (encoder.is_feature_extractor and readout) or config.vector_width == 0:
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
        pooling = _readout_defaults(head.readout).pooling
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


def plan_schedule(plan: Plan, num_windows: int) -> Schedule:
    """Decides the budget, the learning rates and the evaluation cadence for so many training windows."""
    train = plan.config.train
    steps_per_epoch = math.ceil(num_windows / train.batch)
    learning_rate = _learning_rate(plan, steps_per_epoch)
    eval_every = train.eval_every
    if train.patience and not eval_every:
        eval_every = steps_per_epoch  # Patience is then counted in epochs.
    return Schedule(
        steps_per_epoch=steps_per_epoch,
        epochs=_epochs(plan, steps_per_epoch),
        learning_rate=learning_rate,
        head_learning_rate=_head_learning_rate(plan, learning_rate),
        eval_every=eval_every,
    )


def _epochs(plan: Plan, steps_per_epoch: int) -> float | None:
    """A readout starts from nothing, so it gets about 6,000 steps. Early stopping gets up to 20 epochs."""
    train = plan.config.train
    if train.has_budget:
        return train.epochs
    if train.patience:
        return 20
    if plan.head.readout and (plan.config.freeze or plan.encoder.reads_words):
        return min(max(math.ceil(6000 / steps_per_epoch), 2), 30)
    return _encoder_epochs(plan, steps_per_epoch)


def _encoder_epochs(plan: Plan, steps_per_epoch: int) -> int:
    """The epochs are the task's, else BERT's 3, or 4 for a small encoder. A small set gets more, for enough steps."""
    epochs = plan.head.task.finetune_defaults.epochs
    if epochs is None:
        epochs = 3 if _size_relative_to_bert_base(plan.encoder) > 0.2 else 4
    return min(max(epochs, math.ceil(plan.classifier.min_steps / steps_per_epoch)), 20)


def _learning_rate(plan: Plan, steps_per_epoch: int) -> float:
    """The rate is high where only new layers learn. An encoder's is 4e-5 for BERT-base, and higher for smaller ones."""
    config = plan.config
    if config.train.learning_rate:
        return config.train.learning_rate
    if plan.head.readout and (config.freeze or not plan.encoder.is_contextual):
        return _readout_defaults(plan.head.readout).learning_rate
    if config.freeze:
        return _FROZEN_ENCODER_RATE
    if not plan.encoder.is_contextual:
        return _STATIC_EMBEDDER_RATE

    task_scale = plan.head.task.finetune_defaults.learning_rate_scale * plan.classifier.learning_rate_scale
    return encoder_learning_rate(plan.encoder, _expected_steps(plan, steps_per_epoch), task_scale, bool(config.lora))


def encoder_learning_rate(encoder: EncoderConfig, num_steps: float, task_scale: float, has_lora: bool) -> float:
    """Returns the rate for an encoder of this size and family, in a run of about this many steps."""
    rate = _BERT_BASE_RATE * _size_relative_to_bert_base(encoder) ** _RATE_SIZE_EXPONENT
    # A long run at a short run's rate overfits, so beyond 1,000 steps the rate falls with the root of their number.
    rate *= min(1000 / num_steps, 1) ** 0.5
    rate = max(rate, _MIN_RATE)
    if has_lora:  # Low-rank changes start at zero, and need a far higher rate than whole matrices.
        lora_rate = min(_round_to_one_digit(rate) * 10, _MAX_LORA_RATE)
        return round(lora_rate, 9)
    family = family_of(encoder)
    if family and encoder.family:  # A model that only has the family's shape does not get its factor.
        rate *= family.learning_rate_scale
    rate = _round_to_one_digit(rate) * task_scale
    return round(min(rate, _MAX_RATE), 9)  # This drops the noise of floating point, which run.json would show.


def _expected_steps(plan: Plan, steps_per_epoch: int) -> float:
    """A run that ends by the clock or by early stopping is expected to be as long as a default one."""
    train = plan.config.train
    if train.steps:
        return train.steps
    if train.epochs:
        return steps_per_epoch * train.epochs
    epochs = _epochs(plan, steps_per_epoch)
    if epochs is None or train.patience:
        epochs = _encoder_epochs(plan, steps_per_epoch)
    return steps_per_epoch * epochs


def _head_learning_rate(plan: Plan, learning_rate: float) -> float:
    """On an encoder that learns slowly, a readout or a head with much to learn gets a higher rate of its own."""
    readout = plan.head.readout
    if plan.config.head_learning_rate:
        return plan.config.head_learning_rate
    if not readout:
        return max(plan.head.task.finetune_defaults.head_learning_rate or 0, learning_rate)
    if plan.config.freeze or not plan.encoder.is_contextual:
        return learning_rate
    return max(_readout_defaults(readout).learning_rate, learning_rate)


def sweep_learning_rates(config: FinetuneConfig, encoder: EncoderConfig) -> tuple[float, ...]:
    """Returns the rates that a sweep tries: BERT's for a tuned transformer, and else a readout's far higher ones."""
    if config.freeze or encoder.reads_words or not encoder.is_contextual:
        return (4e-3, 2e-3, 1e-3)
    return (5e-5, 3e-5, 2e-5)


def _readout_defaults(readout: ReadoutConfig) -> _ReadoutDefaults:
    return _READOUT_DEFAULTS[str(readout.kind)]


def _size_relative_to_bert_base(encoder: EncoderConfig) -> float:
    return encoder.layers * encoder.width / (12 * 768)


def _round_to_one_digit(number: float) -> float:
    return float(f"{number:.0e}")
