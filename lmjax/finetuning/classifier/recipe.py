"""Decides how the training of a classifier, or of an embedder on pairs, departs from BERT's recipe.

Like `finetuning/plan.py`, it reads no file.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from lmjax.common.errors import require
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.summaries import DataSummary
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Task
from lmjax.tasks.classify import Classify

# docs/classification.md explains these numbers, under "The recipe".
_WORD_DELETION = 0.15
_FEW_ROWS_PER_LABEL = 150
_MIN_ROWS_TO_TUNE = 64
_PROBE_RATE_SCALE = 0.02
_BERT_MIN_STEPS = 200
_EMBEDDER_MIN_STEPS = 150
_STEPS_PER_LABEL = 7
_TOP_LAYER_RATE_SCALE = 2.75
_LAYERWISE_DECAY_FLOOR = 0.12
# docs/finetuning.md has these, under "Defaults".
_PAIR_BATCH_SIZE = 16
_PAIR_EPOCHS = 2


@dataclass(frozen=True)
class ClassifierRecipe:
    """By default nothing is added, as for any other task."""

    fits_head: bool = False
    """Whether the head is fitted to the frozen encoder before training, and the labels' names are examples too."""
    is_probe: bool = False
    """Whether that head is logistic regression, which training then hardly changes. Otherwise it is LDA."""
    word_deletion: float = 0.0
    """The share of the texts' words that each epoch deletes."""
    uses_dropout: bool = True
    """Whether training uses dropout. The saved config keeps its rates either way."""
    learning_rate_scale: float = 1.0
    """A factor on the default learning rate, which follows the encoder's size."""
    layerwise_decay_floor: float = 1.0
    """Layer-wise learning-rate decay: the embeddings get this share of the rate, and the top block all of it."""
    min_steps: int = _BERT_MIN_STEPS
    """A small data set gets more epochs, so that its run has this many steps."""
    batch_size: int | None = None
    """The default batch size. None leaves the task's."""
    epochs: int | None = None
    """The default number of epochs. None leaves the task's, or the one that suits the encoder's size."""


PLAIN_RECIPE = ClassifierRecipe()


def has_too_few_rows_to_tune(config: FinetuneConfig, data: DataSummary) -> bool:
    """Returns whether an embedder should stay frozen. Any setting of the encoder's training rules that out.

    Tuning on a few dozen rows gains about a point of accuracy on intents, and loses about five on sentiment.
    """
    if not data.num_classified_rows or not _is_users_classifier(data.task) or len(data.task.input_columns) > 1:
        return False
    train = config.train
    sets_training = train.learning_rate or train.has_budget or train.patience or config.head_learning_rate
    needs_training = config.lora or config.word_deletion or config.unlabelled or config.dropout
    return data.num_classified_rows < _MIN_ROWS_TO_TUNE and not (sets_training or needs_training)


def plan_classifier(
    config: FinetuneConfig, data: DataSummary, head: HeadConfig, kept_parts: Collection[str]
) -> ClassifierRecipe:
    """Returns the recipe for a new linear head on a pretrained encoder, for the user's own labels, one to a row.

    GLUE's tasks get the plain recipe here, so that BERT's scores on them compare with published ones.
    """
    task = data.task
    has_new_linear_head = "head" not in kept_parts and not (head.readout or head.prompt)
    is_pretrained = "encoder" in kept_parts
    if not (_is_users_classifier(task) and data.num_classified_rows and has_new_linear_head and is_pretrained):
        require(
            not config.unlabelled,
            "`unlabelled` is for `task=classify` with one label to a row, on a pretrained transformer or embedder"
            " that has no head for these labels yet.",
        )
        require(not config.word_deletion, "`word_deletion` is for `task=classify` on a pretrained encoder's new head.")
        return PLAIN_RECIPE

    if head.embedding and config.freeze and has_too_few_rows_to_tune(config, data):
        return ClassifierRecipe(fits_head=True, is_probe=True, learning_rate_scale=_PROBE_RATE_SCALE, min_steps=1)

    num_labels = len(task.output_labels)
    has_few_rows = data.num_classified_rows <= _FEW_ROWS_PER_LABEL * num_labels
    recipe = ClassifierRecipe(fits_head=True, word_deletion=_word_deletion(config, task, has_few_rows))
    if not head.embedding:  # An encoder that is no embedder must first learn to keep texts of one label together.
        return replace(recipe, min_steps=max(_BERT_MIN_STEPS, _STEPS_PER_LABEL * num_labels))
    recipe = replace(recipe, min_steps=_EMBEDDER_MIN_STEPS)
    if not recipe.word_deletion:
        return recipe
    # An embedder's short run learns less with dropout beside the deletion. Its lower layers have little to learn.
    return _with_fast_upper_layers(recipe, config)


def with_pair_defaults(
    recipe: ClassifierRecipe, config: FinetuneConfig, data: DataSummary, head: HeadConfig
) -> ClassifierRecipe:
    """Returns the recipe for a sentence embedder on pairs: two epochs, small batches, and fast upper layers.

    An embedder has never read two texts together, so it has much to learn. A learning rate that the user gives is
    meant for all layers, so it turns these defaults off.
    """
    if not (head.embedding and len(data.task.input_columns) > 1):
        return recipe
    if config.freeze or config.lora or config.train.learning_rate or data.resumes_v1_run:
        return recipe
    return replace(_with_fast_upper_layers(recipe, config), batch_size=_PAIR_BATCH_SIZE, epochs=_PAIR_EPOCHS)


def _with_fast_upper_layers(recipe: ClassifierRecipe, config: FinetuneConfig) -> ClassifierRecipe:
    """Raises the top block's learning rate, lowers that of the lowest layers, and turns dropout off."""
    return replace(
        recipe,
        uses_dropout=config.dropout is not None,
        learning_rate_scale=_TOP_LAYER_RATE_SCALE,
        layerwise_decay_floor=_LAYERWISE_DECAY_FLOOR,
    )


def _is_users_classifier(task: Task) -> bool:
    return isinstance(task, Classify) and task.name == "classify"


def _word_deletion(config: FinetuneConfig, task: Task, has_few_rows: bool) -> float:
    if config.word_deletion is not None:
        require(not (config.word_deletion and config.freeze), "`word_deletion` trains the encoder. Leave out `freeze`.")
        return config.word_deletion
    is_pair = len(task.input_columns) > 1  # One word can decide how two texts relate.
    if has_few_rows and not (config.freeze or is_pair):
        return _WORD_DELETION
    return 0.0
