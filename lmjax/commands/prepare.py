"""`lmjax prepare`: tokenizing a corpus ahead of its pretraining run."""

import logging
from typing import Any

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.recipes.catalog import recipe_for

logger = logging.getLogger(__name__)


@settings
class PrepareConfig(PretrainConfig):
    """Learns the vocabulary and tokenizes the corpus into the cache, for `pretrain` with the same flags."""

    parts: int = 1
    """The machines that share the work, and one `data.cache`."""
    part: int = 0
    """This machine's number, from 0."""


def prepare(config: PrepareConfig) -> dict[str, Any]:
    """Tokenizes this machine's part of the corpus.

    In the result, "complete" says whether every part is done. "tokens" is known then, unless the cache is a bucket.
    """
    require(0 <= config.part < config.parts, "`part` must be from 0 to under `parts`.")
    config.check()
    corpus = recipe_for(config).cache_corpus(config.part, config.parts)
    logger.info("The corpus is ready." if corpus.is_complete else "This part is done, and others are not yet.")
    return {"complete": corpus.is_complete, "tokens": corpus.num_tokens, "cache": corpus.cache}
