"""What `lmjax inspect` shows for an embedder or a reranker: the kind of data, its first pairs, and the plan."""

import logging
from typing import Any

from lmjax.display.console import log_table
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.plan_report import log_plan
from lmjax.finetuning.similarity.checks import check_similarity_settings
from lmjax.finetuning.similarity.plan import SimilarityPlan
from lmjax.finetuning.similarity.run import load_and_plan_similarity
from lmjax.finetuning.similarity.splits import SimilaritySplits, read_similarity_splits
from lmjax.finetuning.splits import report_omissions

logger = logging.getLogger(__name__)

_SHOWN_ROWS = 3
_MAX_SHOWN_CHARACTERS = 60


def inspect_similarity(config: FinetuneConfig) -> dict[str, Any]:
    """Returns what is read from the data and, given a model, the plan."""
    if not config.model:
        check_similarity_settings(config)
        return _describe_data(read_similarity_splits(config))
    _, splits, plan = load_and_plan_similarity(config)
    result = _describe_data(splits) | {"plan": _plan_to_json(plan)}
    log_plan(result["plan"])
    return result


def _describe_data(splits: SimilaritySplits) -> dict[str, Any]:
    train = splits.train
    dev = splits.dev
    if train.classes:
        rows = [[text[:_MAX_SHOWN_CHARACTERS], label] for text, label in train.classes[:_SHOWN_ROWS]]
        log_table(["text", "label"], rows)
    else:
        pairs = (train.pairs or dev.pairs)[:_SHOWN_ROWS]
        rows = [
            [query[:_MAX_SHOWN_CHARACTERS], text[:_MAX_SHOWN_CHARACTERS], f"{score:g}"] for query, text, score in pairs
        ]
        log_table(["query", "document", "match"], rows)
    num_held_out = len(dev.classes or dev.positives)
    if dev.kind == "scored_pairs":
        num_held_out = len(dev.pairs)
    logger.info(
        f"The data is read as {train.kind.replace('_', ' ')}: {train.num_examples:,} examples to train on, and"
        f" {num_held_out:,} to score."
    )
    return {
        "data_kind": train.kind,
        "train_examples": train.num_examples,
        "dev_examples": num_held_out,
        "documents": len(train.documents),
        **report_omissions(splits.reading),
    }


def _plan_to_json(plan: SimilarityPlan) -> dict[str, Any]:
    """Returns the plan as plain values. Each key has the name and the meaning of a setting."""
    config = plan.config
    top_layers = plan.description.embedding or plan.description.task_head
    return {
        "pooling": top_layers.pooling,
        "max_length": plan.max_length,
        "dimensions": config.dimensions and list(config.dimensions),
        "retriever": config.retriever,
        "hard_negatives": config.hard_negatives,
        "max_documents": config.max_documents,
        "lora": config.lora,
        "batch_size": config.train.batch_size,
        "accumulation": config.train.accumulation,
        "epochs": config.train.epochs,
        "steps": config.train.steps,
        "minutes": config.train.minutes,
        "learning_rate": config.train.learning_rate,
        "token_learning_rate": config.token_learning_rate,
    }
