"""`lmjax sweep`: fine-tunes with each setting of a grid and each seed."""

from dataclasses import replace
from functools import partial
from typing import Any

from lmjax.commands.finetune import finetune
from lmjax.common.errors import require
from lmjax.finetuning.config import SweepConfig
from lmjax.finetuning.glue import is_glue, run_glue
from lmjax.finetuning.sweep import sweep_task
from lmjax.tasks.catalog import normalize_task_name
from lmjax.training import hosts


def sweep(config: SweepConfig) -> dict[str, Any]:
    """Returns the setting with the best mean over the seeds, that setting's best model, and every setting's scores."""
    require(not config.train.batch_size, "A sweep takes `batch_sizes` in place of `train.batch_size`.")
    require(not config.train.learning_rate, "A sweep takes `learning_rates` in place of `train.learning_rate`.")
    require(not config.train.seed, "A sweep takes `seeds` in place of `train.seed`.")
    require(not config.train.has_budget, "A sweep takes its budget from `epochs`.")
    hosts.initialize(config.train)
    config = replace(config, workdir=config.workdir or f"runs/{normalize_task_name(config.task)}-sweep")
    sweep_one_task = partial(sweep_task, finetune=finetune)
    if is_glue(config.task):
        return run_glue(config, sweep_one_task)
    return sweep_one_task(config)
