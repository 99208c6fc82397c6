"""Text to text: an encoder-decoder reads one column of a table, and writes another."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NoReturn

from lmjax.common.arrays import Inputs, NamedArrays, batched
from lmjax.common.errors import UserError, require
from lmjax.config.generation_settings import DEFAULT_MAX_TOKENS
from lmjax.data.tables.reader import Row
from lmjax.metrics.translation import BleuTokenizer, sentence_chrf, translation_scores
from lmjax.tasks.base.error_reports import ErrorRow, write_errors
from lmjax.tasks.base.table_task import Example, TableTask
from lmjax.tasks.base.task import Answer, FinetuneDefaults, Task, Window
from lmjax.tasks.base.text_format import Generated, TextFormat, prompt_tokenizer
from lmjax.tasks.base.text_windows import tokenize_with_truncation
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.unspaced import has_unspaced_script

logger = logging.getLogger(__name__)

NEEDS_DECODER = "The task text_to_text needs a model with an encoder and a decoder, such as google-t5/t5-small."
_MAX_ANSWER_TOKENS = 4096
_MAX_SHOWN_UNKNOWNS = 8
_HAN = re.compile("[\u4e00-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")


@dataclass(frozen=True)
class TextToText(TableTask):
    """Writes a free text for each input, such as its translation, its summary or a correction."""

    max_answer_tokens: int = DEFAULT_MAX_TOKENS
    """The tokens in the longest output of the training data, or more. A long input allows more again."""

    stored_name = "text_to_text"
    answer_keys = ("prediction",)
    needs_decoder = True
    has_class_labels = False

    @property
    def text_format(self) -> "FreeTextFormat":
        require(not self.windows, "`windows` has no meaning for the task text_to_text. Leave it out.")
        return FreeTextFormat(self.max_answer_tokens)

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(max_length=512, batch_size=16)

    @property
    def supports_label_smoothing(self) -> bool:
        return True

    def parse_label(self, row: Row) -> str:
        self.require_label(row.cells[-1], row.where)
        return row.cells[-1]

    def parse_prediction(self, row: Row) -> str:
        return row.cells[-1]  # A model may write nothing.

    def fit_to_tokenizer(self, examples: Iterable[Example], tokenizer: Tokenizer) -> Task:
        most_tokens = DEFAULT_MAX_TOKENS
        for chunk in batched(examples, self.chunk_size):
            answers = tokenize_with_truncation([(example.label,) for example in chunk], tokenizer, _MAX_ANSWER_TOKENS)
            most_tokens = max(most_tokens, *(len(answer.ids) for answer in answers))
        return replace(self, max_answer_tokens=most_tokens)

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        references = [example.label for example in examples]
        hypotheses = [answer["prediction"] for answer in answers]
        matches = [written.split() == true.split() for written, true in zip(hypotheses, references, strict=True)]
        scores = translation_scores(hypotheses, references, bleu_tokenizer(references))
        return scores | {"exact_match": 100 * fmean(matches)}

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("chrf",)  # BLEU is 0 for outputs of under four words, however right they are.

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        hypotheses = [answer["prediction"] for answer in answers]
        chrf_scores = sentence_chrf(hypotheses, [example.label for example in examples])
        errors = []
        for example, hypothesis, chrf in zip(examples, hypotheses, chrf_scores, strict=True):
            if hypothesis != example.label:
                cells = [*example.texts, example.label, hypothesis, round(chrf, 1), example.where]
                errors.append(ErrorRow(-chrf, cells))
        write_errors(folder, [*self.input_columns, "true", "predicted", "chrf", self.place_column], errors)

    def truncation_warning(self, num_cut: int, num_examples: int, max_length: int, remedy: str = "") -> str:
        return f"{num_cut:,} of {num_examples:,} rows have a text of over {max_length} tokens, which was cut.{remedy}"

    # The decoder stands in for a head, so these are never reached through a command.

    def target(self, example: Example) -> NoReturn:
        raise UserError(NEEDS_DECODER)

    def head(self) -> NoReturn:
        raise UserError(NEEDS_DECODER)

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> NoReturn:
        raise UserError(NEEDS_DECODER)

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> NoReturn:
        raise UserError(NEEDS_DECODER)


@dataclass(frozen=True)
class FreeTextFormat(TextFormat):
    """The prompt is the input as it stands, and the answer is whatever the decoder writes."""

    usual_max_tokens: int

    is_free_text = True

    @property
    def max_answer_tokens(self) -> int:
        return self.usual_max_tokens

    def featurize(
        self, examples: Sequence[Example], tokenizer: Tokenizer, prompt_name: str, max_length: int, training: bool
    ) -> list[list[Window]]:
        tokenizer = prompt_tokenizer(tokenizer)
        inputs = [(" ".join(text.strip() for text in example.texts),) for example in examples]
        prompts = tokenize_with_truncation(inputs, tokenizer, max_length)
        if examples[0].label is None:
            return [[Window(prompt, NamedArrays())] for prompt in prompts]

        answers = tokenize_with_truncation([(example.label,) for example in examples], tokenizer, max_length)
        if training:
            _warn_of_unknown_tokens(examples, answers, tokenizer)
        windows = []
        for prompt, answer in zip(prompts, answers, strict=True):
            prompt = replace(prompt, truncated=prompt.truncated or answer.truncated)
            windows.append([Window(prompt, NamedArrays(segment={"answer": answer.ids.tolist()}))])
        return windows

    def decode(
        self, example: Example, generated: Sequence[Generated], tokenizer: Tokenizer, allowed: list[list[int]]
    ) -> Answer:
        ((token_ids, _),) = generated
        return {"prediction": tokenizer.generation.clean_up(tokenizer.decode(token_ids)).strip()}


def bleu_tokenizer(references: Sequence[str]) -> BleuTokenizer:
    """Returns the tokenizer that suits most of the references. The usual one takes a Chinese clause for one word."""
    half = len(references) / 2
    if sum(map(has_unspaced_script, references)) <= half:
        return "13a"
    num_chinese = sum(bool(_HAN.search(text)) and not _KANA.search(text) for text in references)
    return "zh" if num_chinese > half else "char"


def _warn_of_unknown_tokens(
    examples: Sequence[Example], answers: Sequence[TokenSequence], tokenizer: Tokenizer
) -> None:
    """A model cannot learn to write what its vocabulary lacks. T5's has no braces, and few non-Latin letters."""
    place_by_text: dict[str, str] = {}
    for example, answer in zip(examples, answers, strict=True):
        for start, end in answer.offsets[answer.ids == tokenizer.specials.unk].tolist():
            place_by_text.setdefault(example.label[start:end].strip()[:10], example.where)
    if place_by_text:
        shown = ", ".join(map(repr, list(place_by_text)[:_MAX_SHOWN_UNKNOWNS]))
        first_place = next(iter(place_by_text.values()))
        logger.warning(
            f"The model's vocabulary lacks {shown}, which the outputs have (first in {first_place}). It will write its"
            " unknown token there. Replace those characters, or take a model that has them."
        )
