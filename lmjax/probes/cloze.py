"""Whether a language model completes statements of fact (Petroni et al. 2019)."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from lmjax.data.formats.probing.lama import MASK, Fact
from lmjax.inference.fill_mask import MaskFiller
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model
from lmjax.probes.progress import with_progress
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence

SKIPS = {
    "several_tokens": "the answer is several tokens",
    "unknown": "the answer is not in the vocabulary",
    "unaskable": "the model cannot fill a [MASK] in that place",
}


def answer_tokens(tokenizer: Tokenizer, facts: Sequence[Fact]) -> list[list[int]]:
    """Each answer as it is spelled after the text before it, since many vocabularies mark a preceding space."""
    starts = [fact.statement.partition(MASK)[0] for fact in facts]
    before = tokenizer.encode([start.removesuffix(" ") for start in starts])
    after = tokenizer.encode([start + fact.answer for start, fact in zip(starts, facts, strict=True)])
    spelled = []
    for fact, start, whole in zip(facts, before, after, strict=True):
        is_apart = np.array_equal(whole.ids[: len(start.ids)], start.ids)
        spelled.append((whole.ids[len(start.ids) :] if is_apart else tokenizer.encode([fact.answer])[0].ids).tolist())
    return spelled


def rank_answers(model: Model, facts: Sequence[Fact], tally: TruncationCounter | None = None) -> list[int | str]:
    """Each answer's rank from 1 in the whole vocabulary, or the key in `SKIPS` of why it has none.

    `tally` counts the statements that are asked, and those of them that are cut at the model's length.
    """
    guesser = MaskFiller(model.module, model.tokenizer, model.weights)
    texts = guesser.tokenize_with_masks([fact.statement for fact in facts])
    answers = answer_tokens(model.tokenizer, facts)
    outcomes: list[int | str] = [_obstacle(guesser, *pair) or 0 for pair in zip(texts, answers, strict=True)]
    asked = [index for index, outcome in enumerate(outcomes) if not outcome]
    if tally:
        for index in asked:
            tally.add([texts[index]])
    masks = sum(int((texts[index].ids == model.tokenizer.specials.mask).sum()) for index in asked)
    for number, column, scores in with_progress(
        guesser(model.weights, [texts[index] for index in asked]), masks, "masks"
    ):
        index = asked[number]
        if column == np.argmax(texts[index].ids == model.tokenizer.specials.mask):
            outcomes[index] = len(scores) - int((scores < scores[answers[index][0]]).sum())
    return outcomes


def cloze_scores(facts: Sequence[Fact], outcomes: Sequence[int | str]) -> dict[str, Any]:
    grouped = defaultdict(list)
    for fact, outcome in zip(facts, outcomes, strict=True):
        grouped[fact.relation].append(outcome)
    relations = {relation: _precisions(group) for relation, group in grouped.items()}
    at_1 = [scores["precision_at_1"] for scores in relations.values() if scores["examples"]]
    return _precisions(outcomes) | {
        "macro_precision_at_1": fmean(at_1) if at_1 else None,
        "without_template": sum(fact.lacks_template for fact in facts),
        "skipped_because": {reason: outcomes.count(reason) for reason in SKIPS},
        "relations": relations,
    }


def _precisions(outcomes: Sequence[int | str]) -> dict[str, Any]:
    ranks = [outcome for outcome in outcomes if isinstance(outcome, int)]
    scores = {f"precision_at_{k}": 100 * sum(r <= k for r in ranks) / len(ranks) if ranks else None for k in (1, 10)}
    return scores | {"examples": len(ranks), "skipped": len(outcomes) - len(ranks)}


def _obstacle(guesser: MaskFiller, text: TokenSequence, answer: Sequence[int]) -> str | None:
    specials = guesser.tokenizer.specials
    if not answer or specials.unk in answer:
        return "unknown"
    if len(answer) > 1:
        return "several_tokens"
    masks = np.flatnonzero(text.ids == specials.mask)
    is_blind = guesser.config.causal and text.ids[0] == specials.mask
    return "unaskable" if not len(masks) or is_blind or (guesser.config.is_generative and len(masks) > 1) else None
