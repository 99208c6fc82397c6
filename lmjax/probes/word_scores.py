"""The tasks `similarity` and `analogy` of `evaluate`, which score word vectors."""

import logging
from typing import Any

from lmjax.common.errors import require
from lmjax.data.files import find_files
from lmjax.data.formats.probing.word_sets import read_analogies, read_pairs
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.registry import TABLE_FORMATS
from lmjax.display.console import log_table
from lmjax.inference.loading import load
from lmjax.tasks.base.options import ReadOptions
from lmjax.word_vectors.scores import score_analogies, score_similarity

logger = logging.getLogger(__name__)

WORD_TASKS = {"similarity": 300_000, "analogy": 30_000}
"""How many of the commonest words each uses by default."""


def evaluate_words(model: str, task: str, data: str, limit: int | None, options: ReadOptions) -> dict[str, Any]:
    """The scores over what the vocabulary covers, and how much of the file that is."""
    require(limit is None or limit > 0, "`restrict_vocab` must be positive.")
    limit = limit or WORD_TASKS[task]
    path, *others = find_files(data, "`data`")
    require(not others, f"`data={data}` names several files. Give one.")
    formats = ("lines", *TABLE_FORMATS) if task == "similarity" else ("lines",)
    require(options.data_format in (None, *formats), f"`data_format` must be one of {', '.join(formats)}.")
    reading = ReadingContext()
    if task == "similarity":
        pairs = read_pairs(path, options, (options.text, options.text_pair, options.label), reading)
        scores = score_similarity(vectors := load(model).vectors(), pairs, limit)
    else:
        sections = read_analogies(path, options.encoding)
        scores = score_analogies(vectors := load(model).vectors(), sections, limit)
    restricted = limit < len(vectors.words)
    among = (
        f"the model's {limit:,} commonest (`restrict_vocab`)" if restricted else f"the model's {len(vectors.words):,}"
    )
    covered = f"{scores['examples']:,} of the {scores['total']:,} rows in {path} have all their words among {among}"
    require(scores["examples"] >= (2 if task == "similarity" else 1), f"{covered}, which is too few to score.")
    columns = [name for name in scores if name != "sections"]
    rows = [*scores.get("sections", {}).items(), ("all", scores)]
    log_table(["section", *columns], [[name, *(row[column] for column in columns)] for name, row in rows])
    logger.info(f"{covered}. Only those are scored.")
    reading.warn()
    return scores | {"left_out": reading.counts()}
