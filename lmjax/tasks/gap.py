"""GAP (Webster et al. 2018): which of two names a pronoun refers to, if either."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.data.formats.coreference.gap import COLUMNS, GapExample, read_gap_examples, read_gap_predictions
from lmjax.data.formats.ids import distinct_keys
from lmjax.data.reading import ReadingContext
from lmjax.metrics.coreference import GapPrediction, gap_scores
from lmjax.tasks.base.answer_spans import tokens_in_span
from lmjax.tasks.base.inputs import is_table
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.prediction_reading import match_by_id, read_answer_rows
from lmjax.tasks.base.pronouns import (
    PronounInput,
    parse_pronoun_input,
    parse_pronoun_row,
    pronoun_clusters,
    read_pronoun_lines,
)
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Head, Loss, Task, Window
from lmjax.tokenizers.encoding import Encoding
from lmjax.tokenizers.tokenizer import Tokenizer

_LABELS = ("A", "B", "neither")
# The values of the feature "role", by which the head finds the tokens of each mention. Other tokens have 0.
_PRONOUN_ROLE = 1
_NAME_A_ROLE = 2
_NAME_B_ROLE = 3


@dataclass(frozen=True)
class Gap(Task):
    """Chooses among "A", "B" and "neither", from the vectors of the pronoun's tokens and of each name's."""

    stored_name = "gap"
    uses_pooled_output = False
    uses_token_outputs = True
    head_inputs = ("role",)

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[GapExample | EmptyInput]:
        if not labelled and not is_table(path, options, COLUMNS):
            for number, row in enumerate(read_pronoun_lines(path, options), 1):
                yield _unlabelled_example(parse_pronoun_row(row, candidate_counts=[2]), str(number), row.where)
            return
        for example in read_gap_examples(path, options, labelled, reading):
            if example.text:
                yield example
            else:
                yield EmptyInput(example.where)

    def parse_input(self, value: Any) -> GapExample | EmptyInput:
        if isinstance(value, tuple) and len(value) == len(COLUMNS):
            value = _offsets_to_spans(value)
        return _unlabelled_example(parse_pronoun_input(value, candidate_counts=[2]), example_id="", where="")

    def texts_and_labels(self, example: GapExample) -> tuple[Sequence[str], Sequence[str]]:
        return [example.text], [_true_label(example)]

    def featurize(
        self, examples: Sequence[GapExample], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        encodings = tokenizer.encode([example.text for example in examples])
        windows = []
        for example, encoding in zip(examples, encodings, strict=True):
            windows.append([_make_window(example, encoding, tokenizer, max_length)])
        return windows

    @property
    def output_sizes(self) -> NamedArrays:
        return NamedArrays(segment={"logits": 3})

    def head(self) -> Head:
        from lmjax.models.task_heads import ReferentHead

        return ReferentHead()

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        from lmjax.nn.losses import cross_entropy, weighted_sum

        losses = cross_entropy(outputs.segment["logits"], features.segment["target"], smoothing)
        return weighted_sum(losses, features.segment["weight"])

    @property
    def supports_label_smoothing(self) -> bool:
        return True

    def decode(self, example: GapExample, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        probabilities = scipy.special.softmax(outputs[0].segment["logits"])
        best = probabilities.argmax()
        referents = [*example.candidates, None]
        return {
            "label": _LABELS[best],
            "score": float(probabilities[best]),
            "clusters": pronoun_clusters(example.text, example.pronoun, referents[best]),
        }

    def score(self, examples: Sequence[GapExample], answers: Sequence[Answer]) -> dict[str, Any]:
        true = [example.truths or (False, False) for example in examples]
        predicted = [_refers_to_each_name(answer) for answer in answers]
        pronouns = [example.text[slice(*example.pronoun)] for example in examples]
        return gap_scores(true, predicted, pronouns)

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(max_length=256, batch_size=16, head_learning_rate=1e-3)

    # Files of predictions.

    @property
    def predictions_suffix(self) -> str:
        return ".tsv"

    @property
    def empty_answer(self) -> Answer:
        return {"label": None, "score": None, "clusters": []}

    @property
    def input_columns(self) -> Sequence[str]:
        return COLUMNS

    def input_cells(self, example: GapExample) -> Sequence[str]:
        cells = [example.text]
        for start, end in (example.pronoun, *example.candidates):
            cells += [example.text[start:end], str(start)]
        return cells

    def format_predictions(self, answered: Iterable[tuple[GapExample, Answer]]) -> Iterator[str]:
        """Streams a line for each example as the official scorer takes it: the id, and TRUE or FALSE for each name."""
        for example, answer in answered:
            cells = [str(refers).upper() for refers in _refers_to_each_name(answer)]
            yield "\t".join([example.id, *cells]) + "\n"

    def read_predictions(self, path: Path, examples: Sequence[GapExample], options: ReadOptions) -> list[Answer]:
        texts = [example.text for example in examples]
        rows = read_answer_rows(path, texts, text_column="Text", answer_key="label", always_filled_key="score")
        if rows:
            for row in rows:
                require(row.cells[0] in _LABELS, f"{row.where}: {row.cells[0]!r} is not one of {', '.join(_LABELS)}.")
            return [{"label": row.cells[0]} for row in rows]
        # The official format may say TRUE for both names, which no label stands for.
        keys = distinct_keys(example.id for example in examples)
        predictions = match_by_id(path, read_gap_predictions(path, ReadOptions()), keys)
        return [{"refers_to_each_name": prediction or (None, None)} for prediction in predictions]


def _make_window(example: GapExample, encoding: Encoding, tokenizer: Tokenizer, max_length: int) -> Window:
    """Returns the example's one window. Of a long text, it keeps the tokens nearest to the pronoun and the names."""
    num_tokens = len(encoding.ids)
    positions = np.arange(num_tokens)
    roles = np.zeros(num_tokens, np.int32)
    distances = np.full(num_tokens, num_tokens)
    name_a, name_b = example.candidates
    for role, span in [(_NAME_A_ROLE, name_a), (_NAME_B_ROLE, name_b), (_PRONOUN_ROLE, example.pronoun)]:
        if tokens := tokens_in_span(encoding.offsets, span):
            start, end = tokens
            roles[start:end] = role
            distances = np.minimum(distances, abs(positions - start))

    nearest_first = np.argsort(distances, kind="stable")
    kept = np.sort(nearest_first[: tokenizer.max_text_tokens(max_length)])
    sequence = replace(tokenizer.prepare_for_model(encoding[kept], None, max_length), truncated=len(kept) < num_tokens)
    sequence_roles = np.zeros(len(sequence.ids), np.int32)
    is_text = sequence.words >= 0  # Special tokens belong to no word.
    sequence_roles[is_text] = roles[kept]
    targets = {"target": np.int32(_LABELS.index(_true_label(example))), "weight": np.float32(1)}
    return Window(sequence, NamedArrays(token={"role": sequence_roles}, segment=targets))


def _true_label(example: GapExample) -> str:
    refers_to_a, refers_to_b = example.truths or (False, False)
    if refers_to_a:
        return "A"
    if refers_to_b:
        return "B"
    return "neither"


def _refers_to_each_name(answer: Answer) -> GapPrediction:
    if "refers_to_each_name" in answer:
        return answer["refers_to_each_name"]
    return answer["label"] == "A", answer["label"] == "B"


def _unlabelled_example(parsed: PronounInput | None, example_id: str, where: str) -> GapExample | EmptyInput:
    if parsed is None:
        return EmptyInput(where)
    name_a, name_b = parsed.candidates
    return GapExample(example_id, parsed.text, parsed.pronoun, (name_a, name_b), None, where)


def _offsets_to_spans(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Turns a data frame's row in GAP's columns into its text and the `(start, end)` of each mention."""
    text, *cells = row
    spans = []
    for mention, offset in zip(cells[::2], cells[1::2], strict=True):
        digits = re.fullmatch(r"([0-9]{1,15})(\.0)?", str(offset))
        start = int(digits[1]) if digits else len(text)  # An offset that is not a count fails the check below.
        require(not text or text.startswith(mention, start), f"{text!r:.60} does not have {mention!r} at {offset!r}.")
        spans.append((start, start + len(mention)))
    return (text, *spans)
