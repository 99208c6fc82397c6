"""`lmjax distill`: the fastest student that scores nearly as well as a classifier, a tagger or an embedder."""

from typing import Any

from lmjax.finetuning.distillation.config import DistillConfig
from lmjax.finetuning.distillation.run import run_distillation


def distill(config: DistillConfig) -> dict[str, Any]:
    """Starts or resumes the run, and returns the chosen student's speed-up and score, with every candidate's."""
    return run_distillation(config)
