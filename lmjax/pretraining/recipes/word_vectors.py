"""Pretraining word vectors: word2vec and GloVe on the trainer, and the spectral method without it."""

import logging
import time
from dataclasses import replace
from typing import Any

from lmjax.common.arrays import DTypeName, Params
from lmjax.common.errors import require
from lmjax.data.corpus.random_text import assumed_vocab_size, random_stream
from lmjax.data.corpus.token_cache import cached_tokenizer
from lmjax.inference.saved_model import ModelDescription
from lmjax.io.cache import cache_folder, digest
from lmjax.models.encoder_config import EncoderConfig
from lmjax.pretraining.recipes.recipe import PreparedRun, Recipe
from lmjax.pretraining.sources import Tokens
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.training import hosts
from lmjax.training.config import TrainConfig
from lmjax.word_vectors.word_corpus import WordCorpus
from lmjax.workdir.run_folder import Workdir

logger = logging.getLogger(__name__)

_DEFAULT_METRICS = {"step": 0, "resumed_from": 0, "train_loss": None, "eval_loss": None}


class WordVectorsRecipe(Recipe):
    """Learns one vector for each word of a vocabulary."""

    split_paragraphs = True
    hold_out = False

    def pretrain(self) -> dict[str, Any]:
        # The workdir records the defaults that were chosen for this machine.
        self.config = replace(self.config, objective=self.config.objective.with_defaults(self.config.train))
        return super().pretrain()

    def check_config(self) -> None:
        self._refuse_unused_settings()
        if not self.config.objective.runs_on_devices:
            hosts.require_single_host("A CPU kernel or an SVD")
            require(not self.config.train.fsdp, "`train.fsdp` has no meaning for a CPU kernel or an SVD. Leave it out.")

    def make_tokenizer(self) -> Tokenizer:
        if self.init_model:
            logger.info(f"The width and the vocabulary are those of {self.config.init}.")
            return self.init_model.tokenizer
        (corpus,) = self.sources.train
        return cached_tokenizer(corpus.read, corpus.key, self.config.tokenizer, corpus.cache)

    def prepare_run(self, tokenizer: Tokenizer) -> PreparedRun:
        tokens = self.sources.tokenize(lambda _: tokenizer)
        corpus = self._word_corpus(tokens, tokenizer)
        model_config = self._model_config()
        logger.info(
            f"Learning {tokenizer.vocab_size - FIRST_WORD_ID:,} vectors of width {model_config.width}"
            f" from {corpus.counts.sum():,} words."
        )
        objective = self.config.objective.build_objective(
            corpus, model_config.width, self.config.train, self.init_weights
        )
        return PreparedRun(objective, ModelDescription(model_config, tokenizer.vocab_size), tokenizer, tokens.report)

    def train(self, run: PreparedRun, workdir: Workdir) -> tuple[Params, dict[str, Any]]:
        if self.config.objective.USES_TRAINER:
            weights, metrics = super().train(run, workdir)
        else:
            workdir.claim()
            start = time.perf_counter()
            weights = run.objective.solve()
            seconds = time.perf_counter() - start
            metrics = {"tokens_per_second": round(int(run.objective.corpus.counts.sum()) / seconds, 1)}
        return weights, _DEFAULT_METRICS | metrics

    def abstract_objective(self, dtype: DTypeName, devices: int) -> Any:
        config = self.config
        self._refuse_unused_settings()
        require(
            config.objective.runs_on_devices,
            "This config runs on a CPU alone, so there is no step to compile for devices.",
        )
        if self.init_model:
            vocab_size = self.init_model.description.vocab_size
        else:
            vocab_size = assumed_vocab_size(config.tokenizer)
        corpus = WordCorpus(random_stream(vocab_size), None, vocab_size, key="", cache=cache_folder())
        return config.objective.build_objective(corpus, self._model_config().width, config.train, init_weights={})

    def _model_config(self) -> EncoderConfig:
        if self.init_model:
            return self.init_model.config
        return self.config.model

    def _word_corpus(self, tokens: Tokens, tokenizer: Tokenizer) -> WordCorpus:
        """Returns the corpus of these tokens, or raises a `UserError` if too few of them are in the vocabulary."""
        (source,) = self.sources.train
        (train,) = tokens.train
        held_out = None
        if tokens.held_out:
            (held_out,) = tokens.held_out
            if not self.sources.uses_v1_rules:  # The first release scored the held-out text's start.
                held_out = held_out.sample(self.config.objective.EVAL_TOKENS)
        key = digest([source.key, tokenizer.fingerprint])
        corpus = WordCorpus(train, held_out, tokenizer.vocab_size, key, source.cache.local)

        which_words = "that occur `tokenizer.min_count` times. Lower that, or give more text"
        if self.init_model:
            which_words = "that `init` knows"
        require((corpus.counts > 0).sum() > 1, f"{source.name} has fewer than two words {which_words}.")
        if held_out:
            require(held_out.ids.max() >= FIRST_WORD_ID, f"{self.sources.eval[0].name} has no word of the vocabulary.")
        return corpus

    def _refuse_unused_settings(self) -> None:
        """Raises a `UserError` for a setting that would change nothing, since the user expects it to."""
        config = self.config
        objective = config.objective
        defaults = TrainConfig()
        for name in objective.UNUSED_TRAIN_FIELDS:
            value = getattr(config.train, name)
            is_unset = value is False or value == getattr(defaults, name)
            require(is_unset, f"`train.{name}` has no meaning for these word vectors. Leave it out.")
        require(not config.tokenizer.treebank, "`tokenizer.treebank` is for ELMo. Leave it out.")
        require(config.dtype != "bfloat16", "Word vectors are trained in float32. Leave out `dtype`.")
        require(
            objective.EVAL_TOKENS or not config.data.eval,
            "The spectral method has no loss to hold out. Leave out `data.eval`.",
        )
        require(config.data.eval or not config.train.patience, "`train.patience` needs `data.eval`.")
        require(objective.TAKES_INIT or not config.init, "Of word vectors, only word2vec takes `init`.")
