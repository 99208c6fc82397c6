"""Builds the model that a fine-tuning run would start from, out of a model and a task in memory."""

import lmjax
from lmjax.finetuning.initial_model import build_initial_model
from lmjax.finetuning.plan import make_plan
from lmjax.finetuning.source_model import SourceModel
from lmjax.finetuning.splits import target_range
from lmjax.finetuning.summaries import DataSummary


def initial_model(model, task, examples=(), **settings):
    source = SourceModel(model)
    config = lmjax.FinetuneConfig(model="given", task=task.name, **settings)
    plan = make_plan(config, source.summary, DataSummary(task, target_range(task, examples)))
    return build_initial_model(plan, source, examples)
