"""`lmjax pretrain`: from raw text to a saved encoder."""

from typing import Any

from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.recipes.catalog import recipe_for
from lmjax.training import hosts


def pretrain(config: PretrainConfig) -> dict[str, Any]:
    """Starts or resumes the run, and returns its result."""
    config.check()
    hosts.initialize(config.train)
    return recipe_for(config).pretrain()
