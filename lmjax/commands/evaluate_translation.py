"""`lmjax evaluate --task=translate`: BLEU and chrF of a model's translations, or of a file of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmjax.commands.evaluate_config import HEAD_SETTINGS, SEARCH_SETTINGS, EvaluateConfig
from lmjax.common.errors import require
from lmjax.config.generation_settings import DecodingOptions
from lmjax.config.settings import refuse_settings
from lmjax.data.formats.parallel_text import (
    ParallelText,
    SettingNames,
    find_parallel_text,
    split_language_suffix,
)
from lmjax.data.formats.retrieval.beir import single_file
from lmjax.data.formats.translations import read_translations
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.display.progress_bar import texts_progress_bar
from lmjax.finetuning.duplicates import count_duplicates, hash_texts, unpack_hashes, warn_of_duplicates
from lmjax.finetuning.report import write_report
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.loading import load
from lmjax.inference.prompt_stream import complete_prompts
from lmjax.inference.translation_prompts import translation_prefix
from lmjax.io.storage import atomic_folder_update
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.text_to_text import TextToText

_EMPTY_PAIR = SkipReason("empty_text", "pairs in which a text is empty")
_SETTING_NAMES = SettingNames("data", "target", "text", "label")
_TASK = TextToText("text_to_text")


def evaluate_translation(config: EvaluateConfig, report_folder: Path | None) -> dict[str, Any]:
    """Returns the scores of the model's translations, or of those in `predictions`, with sacrebleu's signatures."""
    refuse_settings(config, [*HEAD_SETTINGS, "text_pair", "split"], "is not for `task=translate`")
    sources = [config.data] if config.data else []
    targets = [config.target] if config.target else []
    text = find_parallel_text(sources, targets, config.text or "text", config.label, config, _SETTING_NAMES)
    reading = ReadingContext()
    all_pairs = list(text.read(reading))
    for pair in all_pairs:
        if not pair.is_complete:
            reading.record_skip(_EMPTY_PAIR, pair.where)
    examples = [Example((pair.source,), pair.target, pair.where) for pair in all_pairs if pair.is_complete]
    require(examples, f"`data={config.data}` holds no pair with both of its texts.")
    reading.warn()

    counts: dict[str, Any] = {}
    if config.predictions:
        refuse_settings(config, ["model", *SEARCH_SETTINGS], "has no effect on `predictions`")
        path = single_file(config.predictions, "predictions")
        evaluation = _score(examples, read_translations(path, text, all_pairs))
    else:
        evaluation, counts = _evaluate_model(config, text, examples)
    if report_folder:
        with atomic_folder_update(report_folder) as folder:
            write_report(folder, evaluation)
    result = evaluation.scores | counts | {"left_out": reading.counts()}
    warn_of_duplicates(result, ["bleu", "chrf"])
    return result


def _evaluate_model(
    config: EvaluateConfig, text: ParallelText, examples: Sequence[Example]
) -> tuple[Evaluation, dict[str, Any]]:
    """Scores the model, and counts the sources that were cut and those that it was fine-tuned on."""
    options = DecodingOptions(beams=config.beams, length_penalty=config.length_penalty, max_tokens=config.max_tokens)
    model = load(config.model, config.dtype)
    prefix = translation_prefix(model, config.languages, _guess_languages(text))
    with texts_progress_bar(lambda: len(examples)):
        completions = list(complete_prompts(model, (example.texts[0] for example in examples), options, prefix))
    evaluation = _score(examples, [completion.text for completion in completions])

    counts = {"cut": sum(completion.is_cut for completion in completions)}
    if trained_hashes := unpack_hashes(model.description.trained_texts):
        counts |= count_duplicates(evaluation, [hash_texts(example.texts) for example in examples], trained_hashes)
    return evaluation, counts


def _score(examples: Sequence[Example], hypotheses: Sequence[str]) -> Evaluation:
    return Evaluation.from_answers(_TASK, examples, [{"prediction": hypothesis.strip()} for hypothesis in hypotheses])


def _guess_languages(text: ParallelText) -> Sequence[str]:
    """Returns the two files' suffixes, or the names of a table's two columns."""
    if not text.target_files:
        return text.columns
    return [split_language_suffix(files[0])[1] for files in (text.source_files, text.target_files)]
