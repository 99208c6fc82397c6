"""Tokenizing a corpus ahead of its run."""

import logging
from typing import Any

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.io.buckets import is_remote
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.recipes.catalog import recipe_for

logger = logging.getLogger(__name__)


@settings
class PrepareConfig(PretrainConfig):
    """Learns the vocabulary and tokenizes the corpus into the cache, for `pretrain` with the same flags."""

    parts: int = 1
    """The machines that share the work, and one `data.cache`."""
    part: int = 0
    """This one's number, from 0."""


def prepare(config: PrepareConfig) -> dict[str, Any]:
    """`complete` says whether every part is done. `tokens` is known then, unless the cache is a bucket."""
    require(0 <= config.part < config.parts, "`part` must be from 0 to under `parts`.")
    config.check()
    pairs = recipe_for(config).tokenizers(config)
    complete = all([text.prepare(tokenizer, config.part, config.parts) for text, tokenizer in pairs])  # noqa: C419
    counted = complete and not is_remote(config.data.cache)
    tokens = sum(len(text.tokens(tokenizer).stream) for text, tokenizer in pairs) if counted else None
    logger.info("The corpus is ready." if complete else "This part is done, and others are not yet.")
    return {"complete": complete, "tokens": tokens, "cache": pairs[0][0].cache.shared}
