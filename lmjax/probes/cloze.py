"""The cloze probe: whether a language model completes statements of fact (LAMA, Petroni et al. 2019)."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from lmjax.common.errors import require
from lmjax.data.formats.probing.lama import MASK, Fact, read_facts
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.registry import TABLE_FORMATS
from lmjax.finetuning.split_files import DataFiles
from lmjax.finetuning.splits import report_omissions
from lmjax.inference.fill_mask import MaskFiller
from lmjax.inference.loading import load
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model
from lmjax.probes.config import TABLE_FIELDS, Probe, ProbeConfig
from lmjax.probes.logs import log_scores, with_progress
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_SKIP_REASONS = {
    "several_tokens": "the answer is several tokens",
    "unknown": "the answer is not in the vocabulary",
    "unaskable": "the model cannot fill a [MASK] in that place",
}

Outcome = int | str
"""An answer's rank in the whole vocabulary, from 1, or the key in `_SKIP_REASONS` that says why it has none."""


def probe_facts(config: ProbeConfig, picture: Path) -> dict[str, Any]:
    """Scores the facts in the config's `data`, and draws the precision for each relation."""
    from lmjax.probes.pictures import draw_cloze

    files = DataFiles(config.data, Tag("tag")).files
    reading = ReadingContext()
    facts = list(read_facts(files, config, (config.text, config.label, config.relation), reading))
    require(facts, f"`data={config.data}` holds no facts. Give LAMA's folder, or statements with their answers.")

    truncations = TruncationCounter()
    outcomes = rank_answers(load(config.model, config.dtype), facts, truncations)
    result = cloze_scores(facts, outcomes)
    result["cut"] = truncations.truncated
    skips = "; ".join(
        f"{count:,} since {_SKIP_REASONS[reason]}" for reason, count in result["skipped_because"].items() if count
    )
    require(result["examples"], f"Every fact of `data={config.data}` is skipped: {skips}.")

    log_scores("relation", result["relations"], result, ["precision_at_1", "precision_at_10", "examples", "skipped"])
    if skips:
        logger.info(f"Of {len(facts):,} facts, {result['skipped']:,} are skipped: {skips}.")
    draw_cloze(picture, result)
    return result | report_omissions(reading)


PROBE = Probe(probe_facts, fields=("relation", *TABLE_FIELDS), data_formats=("lama", *TABLE_FORMATS))


def rank_answers(model: Model, facts: Sequence[Fact], truncations: TruncationCounter | None = None) -> list[Outcome]:
    """Returns the outcome of each fact. `truncations` counts the statements that are cut at the model's length."""
    mask_id = model.tokenizer.specials.mask
    filler = MaskFiller(model.module, model.tokenizer, model.weights)
    texts = filler.tokenize_with_masks([fact.statement for fact in facts])
    answers = answer_tokens(model.tokenizer, facts)

    outcomes: dict[int, Outcome] = {}
    asked = []
    for index, (text, answer) in enumerate(zip(texts, answers, strict=True)):
        if reason := _skip_reason(filler, text, answer):
            outcomes[index] = reason
            continue
        asked.append(index)
        if truncations:
            truncations.add([text])

    asked_texts = [texts[index] for index in asked]
    num_masks = sum(int((text.ids == mask_id).sum()) for text in asked_texts)
    for number, position, log_probs in with_progress(filler(model.weights, asked_texts), num_masks, "masks"):
        index = asked[number]
        if position == np.argmax(texts[index].ids == mask_id):  # The answer belongs in the first [MASK].
            (answer_id,) = answers[index]
            outcomes[index] = len(log_probs) - int((log_probs < log_probs[answer_id]).sum())
    return [outcomes[index] for index in range(len(facts))]


def answer_tokens(tokenizer: Tokenizer, facts: Sequence[Fact]) -> list[list[int]]:
    """Returns each answer's ids as they are after the text before it, since many vocabularies mark a leading space."""
    prefixes = [fact.statement.partition(MASK)[0] for fact in facts]
    without_answers = tokenizer.encode([prefix.removesuffix(" ") for prefix in prefixes])
    with_answers = tokenizer.encode([prefix + fact.answer for prefix, fact in zip(prefixes, facts, strict=True)])
    answers = []
    for fact, without_answer, with_answer in zip(facts, without_answers, with_answers, strict=True):
        prefix_length = len(without_answer.ids)
        if np.array_equal(with_answer.ids[:prefix_length], without_answer.ids):
            ids = with_answer.ids[prefix_length:]
        else:  # The answer has merged with the end of the prefix.
            ids = tokenizer.encode([fact.answer])[0].ids
        answers.append(ids.tolist())
    return answers


def cloze_scores(facts: Sequence[Fact], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Returns the precision at 1 and at 10, over all facts and for each relation."""
    outcomes_by_relation = defaultdict(list)
    for fact, outcome in zip(facts, outcomes, strict=True):
        outcomes_by_relation[fact.relation].append(outcome)
    relations = {relation: _precisions(group) for relation, group in outcomes_by_relation.items()}
    precisions_at_1 = [scores["precision_at_1"] for scores in relations.values() if scores["examples"]]
    return _precisions(outcomes) | {
        "macro_precision_at_1": fmean(precisions_at_1) if precisions_at_1 else None,
        "without_template": sum(fact.lacks_template for fact in facts),
        "skipped_because": {reason: outcomes.count(reason) for reason in _SKIP_REASONS},
        "relations": relations,
    }


def _precisions(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    ranks = [outcome for outcome in outcomes if isinstance(outcome, int)]
    return {
        "precision_at_1": _precision_at(1, ranks),
        "precision_at_10": _precision_at(10, ranks),
        "examples": len(ranks),
        "skipped": len(outcomes) - len(ranks),
    }


def _precision_at(k: int, ranks: Sequence[int]) -> float | None:
    if not ranks:
        return None
    return 100 * sum(rank <= k for rank in ranks) / len(ranks)


def _skip_reason(filler: MaskFiller, text: TokenSequence, answer: Sequence[int]) -> str | None:
    specials = filler.tokenizer.specials
    if not answer or specials.unk in answer:
        return "unknown"
    if len(answer) > 1:
        return "several_tokens"
    num_masks = np.count_nonzero(text.ids == specials.mask)
    has_no_left_context = filler.config.causal and text.ids[0] == specials.mask
    has_too_many_masks = filler.config.is_generative and num_masks > 1
    if num_masks == 0 or has_no_left_context or has_too_many_masks:
        return "unaskable"
    return None
