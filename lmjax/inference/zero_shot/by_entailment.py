"""Zero-shot classification with an entailment model: the label whose hypothesis the text entails most wins."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import UserError
from lmjax.inference.model import Model, backend_of
from lmjax.inference.zero_shot.candidates import fill_template
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.labels import normalize_label
from lmjax.tasks.base.table_task import Example, mean_logits
from lmjax.tasks.base.task import Answer, Head, Loss, Window
from lmjax.tasks.classify import Classify
from lmjax.tokenizers.tokenizer import Tokenizer

TEMPLATE = "This example is {}."
"""The default of transformers' zero-shot-classification pipeline."""


@dataclass(frozen=True)
class ClassifyByEntailment(Classify):
    """Pairs a text with each label's hypothesis. A label's logit is that of "entailment" for its pair."""

    hypotheses: tuple[str, ...] = ()
    """A sentence for each label, which says that a text has it."""
    num_outputs: int = 3
    """The number of the entailment head's logits."""
    entailment_output: int = 0
    """Which of them stands for entailment."""

    chunk_size = 64  # An example has a window for each label.

    def head(self) -> Head:
        from lmjax.models.task_heads import LinearHead

        return LinearHead(per_segment=self.num_outputs)

    def featurize(
        self, examples: Sequence[Example], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        pairs = [Example((example.texts[0], hypothesis)) for example in examples for hypothesis in self.hypotheses]
        windows_by_pair = iter(super().featurize(pairs, tokenizer, max_length, training))
        windows_by_example = []
        for example in examples:
            windows = []
            for label_index in range(len(self.hypotheses)):
                pair_windows = next(windows_by_pair)
                values: dict[str, Any] = {"label_index": np.int32(label_index)}
                if example.label is not None:
                    values["target"] = np.int32(self.target(example).value == label_index)
                    values["weight"] = np.float32(1 / len(pair_windows))
                windows += [Window(window.text, NamedArrays(segment=values)) for window in pair_windows]
            windows_by_example.append(windows)
        return windows_by_example

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        """Returns the loss of each pair's own decision, whether or not the text entails the hypothesis."""
        import flax.linen as nn
        import jax.numpy as jnp

        from lmjax.nn.losses import cross_entropy, weighted_sum

        logits = outputs.segment["logits"]
        other_logits = nn.logsumexp(jnp.delete(logits, self.entailment_output, axis=-1), axis=-1)
        binary_logits = jnp.stack([other_logits, logits[..., self.entailment_output]], axis=-1)
        losses = cross_entropy(binary_logits, features.segment["target"], smoothing)
        return weighted_sum(losses, features.segment["weight"])

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        outputs_by_label: list[list[NamedArrays]] = [[] for _ in self.labels]
        for window, output in zip(windows, outputs, strict=True):
            outputs_by_label[window.features.segment["label_index"]].append(output)
        return {"logits": np.array([mean_logits(each)[self.entailment_output] for each in outputs_by_label])}


class _EntailmentClassifier(Model):
    """A model whose task, `ClassifyByEntailment`, has no stored form."""

    def save(self, folder: str | Path) -> None:
        raise UserError(
            "A zero-shot classifier on an entailment model has no weights of its own."
            " Save the entailment model, and give it to lmjax.zero_shot again."
        )


def find_entailment_output(head: HeadConfig | None) -> int | None:
    """Returns the index of the logit that means entailment, or None if the head is no classifier of pairs with one."""
    if head is None or head.prompt or not isinstance(head.task, Classify):
        return None
    task = head.task
    if not (task.any_texts or task.text_pair):
        return None
    for index, label in [*enumerate(task.labels), *enumerate(task.meanings)]:
        if normalize_label(label).startswith("entail"):
            return index
    return None


def entailment_classifier(model: Model, task: Classify, label_texts: Sequence[str], template: str | None) -> Model:
    """Returns the entailment model, with its own weights, as a classifier of single texts."""
    head = model.description.task_head
    entailment_output = find_entailment_output(head)
    assert isinstance(head.task, Classify) and entailment_output is not None
    task_fields = {field.name: getattr(task, field.name) for field in fields(Classify)}
    entailment_task = ClassifyByEntailment(
        **task_fields,
        hypotheses=tuple(fill_template(template or TEMPLATE, text) for text in label_texts),
        num_outputs=len(head.task.labels),
        entailment_output=entailment_output,
    )
    entailment_task = replace(entailment_task, temperature=head.task.temperature)
    description = replace(model.description, head=replace(head, task=entailment_task, activation=None))
    return _EntailmentClassifier(description, model.tokenizer, backend_of(model).weights, model.dtype)
