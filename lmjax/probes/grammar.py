"""The grammar probe: whether a model prefers the grammatical sentence of a minimal pair (Warstadt et al. 2020)."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from lmjax.common.errors import require
from lmjax.data.files import find_files
from lmjax.data.formats.probing.minimal_pairs import MinimalPair, read_minimal_pairs
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.registry import TABLE_FORMATS, table_format
from lmjax.data.tables.writers import write_table
from lmjax.display.console import log_table
from lmjax.finetuning.split_files import without_notes
from lmjax.finetuning.splits import report_omissions
from lmjax.inference.likelihood import TokenScorer
from lmjax.inference.loading import load
from lmjax.io.outputs import output_file
from lmjax.probes.config import FILE_FORMAT_FIELDS, Probe, ProbeConfig
from lmjax.probes.logs import log_scores, with_progress
from lmjax.probes.sentences import MAX_SENTENCE_TOKENS, sample_in_order
from lmjax.tokenizers.encoding import TokenSequence

logger = logging.getLogger(__name__)

_TOO_MANY_TOKENS = SkipReason("too_long", "pairs with a sentence of more tokens than the model reads")
_SCORE_COLUMNS = ["sentence_good", "sentence_bad", "phenomenon", "score_good", "score_bad", "source"]


class _TokenizedPair(NamedTuple):
    pair: MinimalPair
    good: TokenSequence
    bad: TokenSequence

    @property
    def is_tie(self) -> bool:
        """Whether the model reads the same for both sentences, as where they differ only in words that it lacks."""
        if self.good.spellings is not None and self.bad.spellings is not None:  # ELMo reads these, and not the ids.
            return np.array_equal(self.good.spellings, self.bad.spellings)
        return np.array_equal(self.good.ids, self.bad.ids)


class _ScoredPair(NamedTuple):
    pair: MinimalPair
    good_score: float
    bad_score: float

    @property
    def credit(self) -> float:
        """1 if the grammatical sentence is the likelier, and 0 if not. A tie gets what a guess would."""
        if self.good_score == self.bad_score:
            return 0.5
        return float(self.good_score > self.bad_score)


def probe_pairs(config: ProbeConfig, picture: Path) -> dict[str, Any]:
    """Scores the minimal pairs in the config's `data`, and draws the accuracy for each phenomenon."""
    from lmjax.probes.pictures import draw_grammar

    files = without_notes(find_files(config.data, "data"))
    scores_file = _scores_file(config, files)
    reading = ReadingContext()
    columns = {"good_column": config.text, "bad_column": config.text_pair, "phenomenon_column": config.relation}
    all_pairs = list(read_minimal_pairs(files, config, reading, **columns))
    require(all_pairs, f"`data={config.data}` holds no pairs. Give BLiMP's folder, or a table of minimal pairs.")

    scorer = TokenScorer(load(config.model, config.dtype))
    tokenized = list(_tokenize(sample_in_order(all_pairs, config.sample, config.seed), scorer, reading))
    require(tokenized, f"Every pair of `data={config.data}` has a sentence that is too long for the model.")
    logger.info(f"Scoring {len(tokenized):,} of {len(all_pairs):,} pairs by {scorer.method.replace('_', ' ')}.")
    scored = _score(tokenized, scorer)

    by_phenomenon = defaultdict(list)
    for item in scored:
        by_phenomenon[item.pair.phenomenon].append(item)
    phenomena = {name: _accuracy(by_phenomenon[name]) for name in sorted(by_phenomenon)}
    unknown_id = scorer.tokenizer.specials.unk
    result = _accuracy(scored) | {
        "method": scorer.method,
        "ties": sum(item.good_score == item.bad_score for item in scored),
        "with_unknown_words": sum(_has_token(item, unknown_id) for item in tokenized),
        "phenomena": phenomena,
    }
    log_scores("phenomenon", phenomena, result, ["accuracy", "examples"])
    if result["with_unknown_words"]:
        logger.info(f"{result['with_unknown_words']:,} pairs have a word that is scored as the unknown token.")
    draw_grammar(picture, result)
    if scores_file:
        rows = [[*item.pair[:3], item.good_score, item.bad_score, item.pair.where] for item in scored]
        write_table(scores_file, table_format(scores_file) or "csv", _SCORE_COLUMNS, rows)
    return result | report_omissions(reading)


def score_sentence(config: ProbeConfig, picture: Path) -> dict[str, Any]:
    """Scores the config's `sentence`, and draws how much each of its tokens surprises the model."""
    from lmjax.probes.pictures import draw_surprisal

    require(not config.scores, "`scores` is for `data`, not for `sentence`.")
    sentence = str(config.sentence).strip()
    scorer = TokenScorer(load(config.model, config.dtype))
    text = scorer.prepare(scorer.tokenizer.encode([sentence])[0])
    is_short = not text.truncated and len(text.ids) <= MAX_SENTENCE_TOKENS
    require(is_short, "`sentence` has too many tokens for the model or for a picture. Give a shorter one.")
    (log_probs,) = scorer([text])

    tokens = []
    for token_id, (start, end) in zip(text.ids.tolist(), text.offsets.tolist(), strict=True):
        tokens.append(sentence[start:end].strip() or scorer.tokenizer.pieces([token_id])[0])
    rows = [[token, f"{log_prob:.2f}"] for token, log_prob in zip(tokens, log_probs, strict=True)]
    log_table(["token", "log-probability"], rows)
    draw_surprisal(picture, tokens, -log_probs)
    score = float(log_probs.sum(dtype=float))
    return {"score": score, "method": scorer.method, "tokens": tokens, "log_probs": log_probs.tolist()}


PROBE = Probe(
    probe_pairs,
    fields=("sentence", "sample", "seed", "scores", "relation", "text", "text_pair", *FILE_FORMAT_FIELDS),
    data_formats=tuple(TABLE_FORMATS),
    run_on_sentence=score_sentence,
)


def _scores_file(config: ProbeConfig, inputs: Sequence[Path]) -> Path | None:
    if not config.scores:
        return None
    return output_file(config.scores, config.overwrite, "scores", inputs)


def _tokenize(pairs: Sequence[MinimalPair], scorer: TokenScorer, reading: ReadingContext) -> Iterator[_TokenizedPair]:
    """Streams the pairs whose sentences both fit the model. A part of a sentence would say nothing of its grammar."""
    good_encodings = scorer.tokenizer.encode(pair.good for pair in pairs)
    bad_encodings = scorer.tokenizer.encode(pair.bad for pair in pairs)
    for pair, good, bad in zip(pairs, good_encodings, bad_encodings, strict=True):
        tokenized = _TokenizedPair(pair, scorer.prepare(good), scorer.prepare(bad))
        if tokenized.good.truncated or tokenized.bad.truncated:
            reading.record_skip(_TOO_MANY_TOKENS, pair.where)
        else:
            yield tokenized


def _score(pairs: Sequence[_TokenizedPair], scorer: TokenScorer) -> list[_ScoredPair]:
    log_probs = scorer(text for item in pairs for text in (item.good, item.bad))
    scored = []
    for item in with_progress(pairs, len(pairs), "pairs"):
        good_score = float(next(log_probs).sum(dtype=float))
        bad_score = float(next(log_probs).sum(dtype=float))
        if item.is_tie:  # Rounding would otherwise decide it.
            bad_score = good_score
        scored.append(_ScoredPair(item.pair, good_score, bad_score))
    return scored


def _accuracy(pairs: Sequence[_ScoredPair]) -> dict[str, Any]:
    return {"accuracy": 100 * fmean(item.credit for item in pairs), "examples": len(pairs)}


def _has_token(item: _TokenizedPair, token_id: int) -> bool:
    """Looks for the token among the sentences' own, since GPT-2's start token is also its unknown token."""
    return any(token_id in text.ids[text.words >= 0] for text in (item.good, item.bad))
