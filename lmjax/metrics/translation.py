"""BLEU and chrF, as sacrebleu computes them."""

from collections.abc import Sequence
from typing import Any, Literal

BleuTokenizer = Literal["13a", "zh", "char"]
"""sacrebleu's names for splitting at spaces and punctuation, around Chinese characters too, and at every character."""


def translation_scores(
    hypotheses: Sequence[str], references: Sequence[str], tokenizer: BleuTokenizer = "13a"
) -> dict[str, Any]:
    """Returns the corpus's cased "bleu" and "chrf", and the signatures that say how sacrebleu computed them."""
    from sacrebleu.metrics import BLEU, CHRF

    bleu = BLEU(tokenize=tokenizer, force=True)  # Without `force`, it logs advice on a flag that lmjax does not have.
    chrf = CHRF()
    return {
        "bleu": bleu.corpus_score(list(hypotheses), [list(references)]).score,
        "chrf": chrf.corpus_score(list(hypotheses), [list(references)]).score,
        "signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
    }


def sentence_chrf(hypotheses: Sequence[str], references: Sequence[str]) -> list[float]:
    """Returns the chrF of each hypothesis by itself."""
    from sacrebleu.metrics import CHRF

    chrf = CHRF()
    pairs = zip(hypotheses, references, strict=True)
    return [chrf.sentence_score(hypothesis, [reference]).score for hypothesis, reference in pairs]
