"""Carries out a fine-tuning plan on the weights: builds the model that training starts from."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmjax.common.arrays import DTypeName, Params
from lmjax.finetuning.plan import Plan, WordVectorsPlan
from lmjax.finetuning.source_model import SourceModel
from lmjax.finetuning.vocabulary import WordTable, add_task_words, empty_word_table
from lmjax.inference.make_predictor import make_predictor
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.tasks.base.task import Task
from lmjax.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_HEAD_INIT_STD = 0.02  # It is the same as for a wholly new head.


@dataclass(frozen=True)
class InitialModel:
    """The model at the start of fine-tuning."""

    description: ModelDescription
    tokenizer: Tokenizer
    weights: Params
    """The parts of the weights that have starting values. The trainer initialises the other parts at random."""

    def predictor(self, dtype: DTypeName) -> TrainablePredictor:
        """Returns the predictor that trains and applies this model, with matrix products of the given type."""
        return make_predictor(self.description.task_head, self.description.build_encoder(dtype), self.tokenizer)


def build_initial_model(plan: Plan, source: SourceModel, train_examples: Iterable[Any]) -> InitialModel:
    """Returns the planned model with the weights that it keeps. Word vectors take new words from the examples."""
    model = source.model
    head = replace(plan.head, task=plan.head.task.fit_to_tokenizer(train_examples, model.tokenizer))
    description = ModelDescription(plan.encoder, model.description.vocab_size, head, plan.embedding)
    if not plan.config.scratch:  # The kept weights have also seen the texts of any earlier fine-tuning.
        description = replace(description, trained_texts=model.description.trained_texts)
    weights = {part: _kept_weights(part, plan, model.weights) for part in plan.kept_parts}
    if plan.embedding and plan.embedding != model.description.embedding:
        logger.info("The head does not read the model's own embedding, so the new model lacks its dense layers.")
    if not plan.word_vectors:
        return InitialModel(description, model.tokenizer, weights)

    table = _word_table(plan.word_vectors, source)
    if plan.word_vectors.adds_task_words:
        table = add_task_words(table, plan.head.task, train_examples, plan.config.min_count, plan.config.train.seed)
    if plan.head.words:  # The vectors stand beside ELMo, which reads each word's spelling.
        weights["words"] = {"tokens": table.vectors}
        needs_spellings = True
    else:
        weights["encoder"] = {"tokens": table.vectors}
        needs_spellings = plan.head.readout is not None and plan.head.readout.spells
    tokenizer = replace(table.tokenizer, spelled=needs_spellings)
    return InitialModel(replace(description, vocab_size=len(table.vectors)), tokenizer, weights)


def _kept_weights(part: str, plan: Plan, weights: Params) -> Params:
    """Returns the starting value of one of the parts that the plan keeps."""
    if (
        part == "neck" and "neck" not in weights
    ):  # ModernBERT's layer before a task head starts as its masked-LM head's.
        return {name: weights["masked_lm"][name] for name in ("transform", "norm")}
    reuse = plan.head_reuse
    if part == "head" and reuse and reuse.rescales:
        return _rescale_regressor(reuse.task, weights["head"])
    if part == "head" and reuse and reuse.shared_labels:
        logger.info(
            f"The head keeps what it has learned of {len(reuse.shared_labels):,} labels, which the data has too."
        )
        return _copy_shared_labels(reuse.task, weights["head"], reuse.shared_labels, plan.config.train.seed)
    return weights[part]


def _rescale_regressor(task: Task, trained_head: Params) -> Params:
    """Returns a head that predicts the same values as the trained regressor, in the task's standardised units."""
    assert task.target_scale is not None
    mean, std = task.target_scale
    layer = trained_head["segment"]  # A head names its layer "segment" if it answers each text, and else "token".
    return {"segment": {"kernel": layer["kernel"] / std, "bias": (layer["bias"] - mean) / std}}


def _copy_shared_labels(task: Task, trained_head: Params, shared_labels: dict[int, int], seed: int) -> Params:
    """Returns a head with the trained weights for the shared labels, and with fresh weights for the task's others."""
    num_labels = len(task.output_labels)
    new_indices = list(shared_labels.keys())
    trained_indices = list(shared_labels.values())
    layer = "token" if task.is_tagger else "segment"

    trained_kernel = np.asarray(trained_head[layer]["kernel"])
    kernel_shape = (len(trained_kernel), num_labels)
    kernel = np.random.default_rng(seed).normal(0, _HEAD_INIT_STD, kernel_shape).astype(np.float32)
    kernel[:, new_indices] = trained_kernel[:, trained_indices]
    bias = np.zeros(num_labels, np.float32)
    bias[new_indices] = np.asarray(trained_head[layer]["bias"])[trained_indices]
    head: Params = {layer: {"kernel": kernel, "bias": bias}}
    if not (task.tagging and task.tagging.crf):
        return head

    # The last row and column of a CRF's transitions stand for a sentence's start and end.
    head["transitions"] = np.zeros((num_labels + 1, num_labels + 1), np.float32)
    if "transitions" in trained_head:
        new_cells = np.ix_([*new_indices, -1], [*new_indices, -1])
        trained_cells = np.ix_([*trained_indices, -1], [*trained_indices, -1])
        head["transitions"][new_cells] = np.asarray(trained_head["transitions"])[trained_cells]
    return head


def _word_table(word_vectors: WordVectorsPlan, source: SourceModel) -> WordTable:
    """Returns the word vectors that the plan names, before the task's words are added."""
    model = source.model
    if not model.config.is_contextual:
        table = WordTable.from_model(model)
        if word_vectors.source == "random":
            return empty_word_table(word_vectors.width, table.tokenizer.lowercase)
        return table
    if word_vectors.source == "model":
        return WordTable.from_model(model, part="words")

    table = empty_word_table(word_vectors.width)
    if source.vectors:
        table = WordTable.from_model(source.vectors)
    # ELMo reads the same tokens, and was trained on words as the Penn Treebank splits them.
    return WordTable(table.vectors, replace(table.tokenizer, treebank=True))
