"""Pretraining a transformer: its tokenizer, its config, and the tokens that its objective cuts into batches."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from lmjax.common.arrays import DTypeName
from lmjax.common.errors import require
from lmjax.data.batching.mixture import sampling_probabilities
from lmjax.data.corpus.random_text import numbered_tokenizer, random_stream
from lmjax.data.corpus.token_cache import cached_tokenizer
from lmjax.inference.loading import find_tokenizer
from lmjax.inference.saved_model import ModelDescription
from lmjax.interop.hf.families import get_family
from lmjax.io.cache import digest
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import count_parameters
from lmjax.pretraining.learning_rates import fill_learning_rates
from lmjax.pretraining.objectives.transformer_objective import TokenizedCorpus, TransformerObjective
from lmjax.pretraining.recipes.recipe import PreparedRun, Recipe
from lmjax.pretraining.text_corpus import sample_mixture
from lmjax.tokenizers.special_tokens import Template
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.training.batch_layout import check_batch_size
from lmjax.training.objective import Objective
from lmjax.training.precision import fastest_dtype
from lmjax.workdir.run_record import read_stored_settings

logger = logging.getLogger(__name__)


class TransformerRecipe(Recipe):
    """Pretrains a transformer by whichever objective the config names."""

    def pretrain(self) -> dict[str, Any]:
        if self.config.can_scale_learning_rates:
            stored_settings = read_stored_settings(self.config.run_folder)
            self.config = fill_learning_rates(self.config, self._model_config, stored_settings)
        return super().pretrain()

    def check_config(self) -> None:
        check_batch_size(self.config.train)

    def content_hashes(self) -> dict[str, str | None]:
        hashes = super().content_hashes() | {"tokenizer.path": None}
        if self._named_tokenizer:
            hashes["tokenizer.path"] = self._named_tokenizer.fingerprint
        return hashes

    def make_tokenizer(self) -> Tokenizer:
        return self._choose_tokenizer(self._train_tokenizer)

    def prepare_run(self, tokenizer: Tokenizer) -> PreparedRun:
        config = self.config
        encoder = self._make_encoder(tokenizer, config.dtype or fastest_dtype())
        config.objective.check_tokenizer(tokenizer, self._model_name)
        tokens = self.sources.tokenize(lambda _: tokenizer)
        corpus = TokenizedCorpus(
            tokenizer=tokenizer,
            train=tokens.train,
            held_out=tokens.held_out,
            length_at=config.data.length_at,
            batch_size=config.train.batch,
            eval_rows=config.data.eval_rows,
            temperature=config.data.temperature or 1.0,
        )
        objective = config.objective.build_objective(encoder, corpus, config.train.seed, self.init_weights)
        self._log_summary(objective)
        return PreparedRun(objective, ModelDescription(encoder.config, encoder.vocab_size), tokenizer, tokens.report)

    def abstract_objective(self, dtype: DTypeName, devices: int) -> Objective:
        config = self.config
        check_batch_size(config.train, devices)
        tokenizer = self._choose_tokenizer(partial(numbered_tokenizer, config.tokenizer.vocab_size))
        streams = [random_stream(tokenizer.vocab_size)]
        corpus = TokenizedCorpus(tokenizer, streams, streams, config.data.length_at, config.train.batch, eval_rows=1)
        encoder = self._make_encoder(tokenizer, dtype)
        return config.objective.without_input_files().build_objective(encoder, corpus, seed=0, init_weights={})

    @cached_property
    def _model_config(self) -> TransformerConfig:
        """The config of the transformer to train, checked against the objective and the rows' lengths."""
        config = self.config
        model_config = config.model
        length_limit_name = "`model.max_length`"
        if self.init_model:
            assert isinstance(self.init_model.config, TransformerConfig)
            require(not config.tokenizer.path, "`init` brings its own tokenizer. Leave out `tokenizer.path`.")
            model_config = replace(
                self.init_model.config, dropout=config.model.dropout, attention_dropout=config.model.attention_dropout
            )
            length_limit_name = "`init`"
            logger.info(f"The shape and the tokenizer are those of {config.init}.")

        if model_config.family is not None:
            get_family(model_config.family)  # This refuses an unknown name.
        config.objective.check_model(model_config, self._model_name)
        for field, length in (("data.length", config.data.length), ("data.final_length", config.data.final_length)):
            require(
                length is None or length <= model_config.max_length,
                f"`{field}={length}` exceeds the {model_config.max_length} tokens of {length_limit_name}. Lower it.",
            )
        return model_config

    @property
    def _model_name(self) -> str:
        """How messages name the transformer to train."""
        if self.config.init:
            return f"`init={self.config.init}`"
        return "its model"

    @cached_property
    def _named_tokenizer(self) -> Tokenizer | None:
        """The tokenizer that `tokenizer.path` names, if it names one."""
        if not self.config.tokenizer.path:
            return None
        return find_tokenizer(self.config.tokenizer.path, "tokenizer.path")

    def _choose_tokenizer(self, make_new: Callable[[], Tokenizer]) -> Tokenizer:
        model_config = self._model_config  # A config that cannot run is refused before a tokenizer is trained.
        if self.init_model:
            return self.init_model.tokenizer
        return adapt_tokenizer(self._named_tokenizer or make_new(), model_config, "tokenizer.path")

    def _train_tokenizer(self) -> Tokenizer:
        """Trains a subword vocabulary on a sample of the training text, or finds it in the cache."""
        corpora = self.sources.train
        sample_bytes = self.config.tokenizer.sample_mb * 10**6
        if len(corpora) == 1:
            read_sample = partial(corpora[0].sample, sample_bytes)
            cache_key = corpora[0].key
        else:
            temperature = self.config.data.temperature
            read_sample = partial(sample_mixture, corpora, temperature, sample_bytes)
            cache_key = digest([temperature, *(corpus.key for corpus in corpora)])
        return cached_tokenizer(read_sample, cache_key, self.config.tokenizer, corpora[0].cache)

    def _make_encoder(self, tokenizer: Tokenizer, dtype: DTypeName) -> Transformer:
        vocab_size = tokenizer.vocab_size
        if self.init_model:  # Its embedding table may be padded beyond its tokenizer's size.
            vocab_size = self.init_model.description.vocab_size
        return Transformer(self._model_config, dtype, vocab_size)

    def _log_summary(self, objective: TransformerObjective) -> None:
        corpus = objective.corpus
        sizes = [len(stream) for stream in corpus.train]
        if len(sizes) > 1:
            for source, share in zip(
                self.sources.train, sampling_probabilities(sizes, corpus.temperature), strict=True
            ):
                logger.info(f"{share:.1%} of the rows come from {source.name}.")
        num_documents = sum(len(stream.documents) for stream in corpus.train)
        num_held_out = sum(len(stream) for stream in corpus.held_out)
        logger.info(
            f"Pretraining {count_parameters(objective.shapes):,} parameters on {sum(sizes):,} tokens in"
            f" {num_documents:,} documents ({num_held_out:,} tokens held out), in {objective.encoder.dtype}."
        )


def adapt_tokenizer(tokenizer: Tokenizer, config: TransformerConfig, field: str) -> Tokenizer:
    """Returns the tokenizer with the special tokens that a new transformer reads. Errors name it as `field`."""
    if config.decoder_layers:
        if not tokenizer.sentinels:
            tokenizer = tokenizer.with_sentinels()
        return tokenizer.with_template(Template(opening=0, closing=1))  # text [SEP]
    if config.causal:
        template = Template(opening=0, closing=0)  # the text alone
    else:
        specials = tokenizer.specials
        require(specials.cls != specials.sep, f"`{field}` has no [CLS] and [MASK] tokens, which an encoder needs.")
        template = Template()  # [CLS] text [SEP]
    return tokenizer.with_template(template).with_case_feature(config.case_feature)
