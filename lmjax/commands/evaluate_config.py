"""The settings of `lmjax evaluate`, and which of its tasks each of them is for."""

from lmjax.commands.zero_shot import ZeroShotOptions
from lmjax.config.generation_settings import SearchOptions
from lmjax.config.settings import refuse_settings, settings
from lmjax.search.searcher import RERANK_DEPTH


@settings
class EvaluateConfig(SearchOptions, ZeroShotOptions):
    """Scores a fine-tuned model, or a file of predictions, on labelled examples.

    A search is scored with `task=retrieval`, and an embedder on scored pairs of texts with `task=sts`.
    Translations are scored with `task=translate`. Word vectors are scored with `task=similarity` or `task=analogy`.
    """

    data: str = ""
    """The task's folder, or a file, which is scored whole. For retrieval, a BEIR folder, the documents or pairs."""
    split: str = "dev"
    """The split to score in a folder: train, dev, test, or a file's name such as dev_mismatched."""
    predictions: str | None = None
    """A file to score in place of a model, in the task's own format. For retrieval, a TREC run."""
    report: str | None = None
    """A new folder for the predictions, each class's scores, the confusion matrix and the worst errors."""
    zero_shot: bool = False
    """classify: score an embedder or an entailment model without fine-tuning, by the names of the data's labels."""
    restrict_vocab: int | None = None
    """similarity, analogy: use only this many of the commonest words; by default 300,000 and 30,000."""
    id: str | None = None
    """retrieval: the column of `data` that holds the ids; by default one named like "id", or else rows are numbered."""
    queries: str | None = None
    """retrieval: the file of the queries' ids and texts; by default the one in `data`."""
    judgements: str | None = None
    """retrieval: the file that says which documents are relevant to each query; by default the split's in `data`."""
    hybrid: bool = False
    """retrieval: fuse the embedder's scores with BM25's."""
    reranker: str | None = None
    """retrieval: a cross-encoder that reorders the best hits."""
    rerank_depth: int = RERANK_DEPTH
    """retrieval: how many hits the reranker reads for each query. Only those are scored."""
    passages: bool = False
    """retrieval: split long documents into passages, as `lmjax search` does, instead of truncating them."""
    dimensions: int | None = None
    """retrieval, sts: use only this many of each vector's first elements."""
    cache: bool = True
    """retrieval: keep the vectors and the index of the documents, for later calls and for `lmjax search`."""
    target: str | None = None
    """translate: the file with the reference translation of each line of `data`. A table has `text` and `label`."""
    languages: tuple[str, ...] = ()
    """translate: the two languages that T5 is told, such as en de, or none; by default the files' suffixes."""


SEARCH_SETTINGS = ("beams", "length_penalty", "max_tokens", "languages")
"""The settings that say how a model writes its translations."""

_TASKS_BY_SETTING = {
    "restrict_vocab": ("similarity", "analogy"),
    "dimensions": ("retrieval", "sts"),
    **dict.fromkeys(["id", "queries", "judgements"], ("retrieval",)),
    **dict.fromkeys(["hybrid", "reranker", "rerank_depth", "passages", "cache"], ("retrieval",)),
    **dict.fromkeys(["target", *SEARCH_SETTINGS], ("translate",)),
}
"""The settings that only some tasks take."""

_CLASSIFIER_SETTINGS = ("top_k", "precision", "zero_shot", "candidates", "template", "unlabelled")

HEAD_SETTINGS = (
    "label_separator",
    "label_columns",
    "labels",
    "windows",
    "overlap",
    "context",
    "threshold",
    "max_length",
)
"""The settings of a fine-tuned task's head, which mean nothing to a search or to an embedder."""


def refuse_settings_of_other_tasks(config: EvaluateConfig, task_name: str) -> None:
    """Raises an error that names a setting which is given, but is only for other tasks."""
    for name, task_names in _TASKS_BY_SETTING.items():
        if task_name not in task_names:
            tasks = " and ".join(f"`task={other}`" for other in task_names)
            refuse_settings(config, [name], f"is for {tasks}")
    if config.predictions or task_name in ("retrieval", "sts", "translate", "similarity", "analogy"):
        refuse_settings(config, _CLASSIFIER_SETTINGS, "is only for scoring a `model` that is a classifier")
