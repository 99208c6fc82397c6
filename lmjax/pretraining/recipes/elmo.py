"""Pretraining ELMo, which reads every word by its characters and predicts the commoner words with a softmax."""

import logging
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from lmjax.common.arrays import DTypeName
from lmjax.common.errors import require
from lmjax.data.batching.elmo_batches import SpelledText
from lmjax.data.corpus.random_text import assumed_vocab_size, random_spelled_text
from lmjax.data.corpus.token_cache import cached_tokenizer
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.elmo import Elmo
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.weights import count_parameters
from lmjax.pretraining.objectives.bidirectional_lm import BidirectionalLM
from lmjax.pretraining.recipes.recipe import PreparedRun, Recipe
from lmjax.pretraining.text_corpus import TextCorpus
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, VocabularyConfig, WordTokenizer
from lmjax.training.batch_layout import check_batch_size
from lmjax.training.precision import fastest_dtype

logger = logging.getLogger(__name__)

_EVERY_WORD = VocabularyConfig(min_count=1, lowercase=False, treebank=True)


class SpelledTexts(NamedTuple):
    """The texts to train and to evaluate on, and what the run's result says of them."""

    train: SpelledText
    held_out: SpelledText
    report: dict[str, Any]


class ElmoRecipe(Recipe):
    """Pretrains ELMo as a language model in both directions."""

    split_paragraphs = True

    def check_config(self) -> None:
        data = self.config.data
        check_batch_size(self.config.train)
        require(data.final_length is None, "`data.final_length` has no meaning for ELMo, whose state runs on.")
        require(data.temperature is None, "`data.temperature` is for a transformer. ELMo reads its text in one run.")
        require(self.config.tokenizer.treebank, "ELMo reads words as treebanks split them. Give `tokenizer.treebank`.")

    def make_tokenizer(self) -> WordTokenizer:
        """Returns the words that the softmax predicts. An imported or fine-tuned model has none, and gets new ones."""
        if self.init_model and "softmax" in self.init_weights:
            assert isinstance(self.init_model.tokenizer, WordTokenizer)
            return self.init_model.tokenizer
        (corpus,) = self.sources.train
        config = self.config.tokenizer
        tokenizer = cached_tokenizer(corpus.read, corpus.key, config, corpus.cache)
        assert isinstance(tokenizer, WordTokenizer)
        require(
            tokenizer.words, f"No word of {corpus.name} occurs {config.min_count} times. Lower `tokenizer.min_count`."
        )
        return replace(tokenizer, spelled=True)

    def corpus_tokenizers(self) -> list[tuple[TextCorpus, Tokenizer]]:
        any_script = self.make_tokenizer().any_script
        return [(corpus, _full_vocabulary(corpus, any_script)) for corpus in self.sources.corpora]

    def prepare_run(self, tokenizer: Tokenizer) -> PreparedRun:
        assert isinstance(tokenizer, WordTokenizer)
        config = self.config
        texts = self.spell_texts(tokenizer)
        encoder = Elmo(self._model_config(), config.dtype or fastest_dtype(), tokenizer.vocab_size)
        objective = BidirectionalLM(
            config.objective,
            encoder,
            text=texts.train,
            held_out=texts.held_out,
            length=config.data.length,
            train=config.train,
            init_weights=self.init_weights,
            devices=jax.device_count(),
        )
        logger.info(
            f"Pretraining {count_parameters(objective.shapes['encoder']):,} parameters and a softmax over"
            f" {tokenizer.vocab_size - FIRST_WORD_ID:,} words on {len(texts.train):,} tokens"
            f" ({len(texts.held_out):,} held out), in {encoder.dtype}."
        )
        return PreparedRun(objective, ModelDescription(encoder.config, tokenizer.vocab_size), tokenizer, texts.report)

    def abstract_objective(self, dtype: DTypeName, devices: int) -> BidirectionalLM:
        config = self.config
        check_batch_size(config.train, devices)
        if self.init_model and "softmax" in self.init_weights:
            vocab_size = self.init_model.description.vocab_size
        else:
            vocab_size = assumed_vocab_size(config.tokenizer)
        text = random_spelled_text(vocab_size)
        return BidirectionalLM(
            config.objective,
            Elmo(self._model_config(), dtype, vocab_size),
            text=text,
            held_out=text,
            length=config.data.length,
            train=config.train,
            init_weights={},
            devices=devices,
        )

    def spell_texts(self, tokenizer: WordTokenizer) -> SpelledTexts:
        """Tokenizes the corpora so that every word keeps its spelling, also those that `tokenizer` lacks."""
        sources = self.sources
        full_vocabulary = cache(partial(_full_vocabulary, any_script=tokenizer.any_script))
        (train,), (held_out,), report = sources.tokenize(full_vocabulary)
        max_held_out = self.config.data.eval_rows * self.config.data.length
        if not sources.uses_v1_rules:  # The first release scored the held-out text's start.
            held_out = held_out.sample(max_held_out)

        def spell(ids: np.ndarray, corpus: TextCorpus) -> SpelledText:
            vocabulary = full_vocabulary(corpus)
            softmax_ids = np.concatenate([np.arange(FIRST_WORD_ID), tokenizer.look_up(vocabulary.words)])
            return SpelledText(ids, vocabulary.spellings(), softmax_ids)

        (train_corpus,) = sources.train
        (held_out_corpus,) = sources.eval or sources.train
        return SpelledTexts(spell(train.ids, train_corpus), spell(held_out.ids[:max_held_out], held_out_corpus), report)

    def _model_config(self) -> ElmoConfig:
        if self.init_model is None:
            return self.config.model
        assert isinstance(self.init_model.config, ElmoConfig)
        return replace(self.init_model.config, dropout=self.config.model.dropout)


def _full_vocabulary(corpus: TextCorpus, any_script: bool) -> WordTokenizer:
    """Returns a vocabulary of every word of a corpus, however rare."""
    vocabulary = cached_tokenizer(corpus.read, corpus.key, _EVERY_WORD, corpus.cache, any_script)
    assert isinstance(vocabulary, WordTokenizer)
    return vocabulary
