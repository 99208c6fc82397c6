"""`lmjax finetune`: trains an encoder on a task, or on each of GLUE's, and scores it."""

from typing import Any

from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.glue import is_glue, run_glue
from lmjax.finetuning.run import finetune_task
from lmjax.finetuning.similarity.run import finetune_similarity


def finetune(config: FinetuneConfig) -> dict[str, Any]:
    """Starts or resumes the run, and returns its scores on the dev split."""
    if config.trains_similarity:
        return finetune_similarity(config)
    if is_glue(config.task):
        return run_glue(config, finetune_task)
    return finetune_task(config)
