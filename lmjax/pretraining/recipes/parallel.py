"""What the recipes that train on parallel text share."""

import logging
from abc import abstractmethod
from functools import cached_property
from typing import Any

from lmjax.common.errors import require
from lmjax.data.reading import RULES_VERSION
from lmjax.io.buckets import is_remote
from lmjax.models.weights import count_parameters
from lmjax.pretraining.objectives.translation import Translation
from lmjax.pretraining.parallel_corpus import PairTokenizers, ParallelCorpus, TokenizedPairs
from lmjax.pretraining.recipes.recipe import CachedCorpus, Recipe
from lmjax.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


class ParallelRecipe(Recipe):
    """A recipe whose data is pairs of texts, in place of the running text in `sources`."""

    @abstractmethod
    def pair_tokenizers(self, tokenizer: Tokenizer) -> PairTokenizers:
        """Returns the tokenizers of the sources and the targets, given the saved model's."""

    @cached_property
    def corpus(self) -> ParallelCorpus:
        """The pairs for training and evaluation."""
        return ParallelCorpus(self.config.data)

    def data_hashes(self) -> dict[str, str | None]:
        return self.corpus.content_hashes

    def data_record(self) -> dict[str, Any]:
        return {"rules_version": RULES_VERSION, "held_out": "data.eval" if self.corpus.has_eval_files else "spread"}

    def cache_corpus(self, part: int, parts: int) -> CachedCorpus:
        require(parts == 1, "Parallel text is tokenized by one machine. Leave out `parts`.")
        require(
            not is_remote(self.config.data.cache),
            "Each host tokenizes parallel text onto its own disk, so `prepare` has nothing to put in a bucket.",
        )
        pairs = self.corpus.tokenize(self.pair_tokenizers(self.make_tokenizer()))
        return CachedCorpus(is_complete=True, num_tokens=pairs.num_tokens, cache=str(self.corpus.cache.local))

    def log_summary(self, objective: Translation, pairs: TokenizedPairs, dtype: Any) -> None:
        """Logs the sizes of the model and of the data."""
        logger.info(
            f"Training {count_parameters(objective.shapes):,} parameters on {pairs.report['train_examples']:,} pairs"
            f" of {pairs.num_tokens:,} tokens ({len(pairs.held_out_pairs):,} pairs held out), in {dtype}."
        )
