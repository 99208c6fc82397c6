"""Pretraining ELMo."""

import logging
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from lmjax.common.errors import require
from lmjax.data.batching.elmo_batches import SpelledText
from lmjax.data.corpus.random_text import assumed_vocab_size, random_spelled_text
from lmjax.data.corpus.token_cache import cached_tokenizer
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.elmo import Elmo, ElmoConfig
from lmjax.models.weights import count_parameters
from lmjax.pretraining.objectives.bidirectional_lm import BidirectionalLM
from lmjax.pretraining.sources import Sources, initial_model
from lmjax.pretraining.text_corpus import TextCorpus
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, VocabularyConfig, WordTokenizer
from lmjax.training.batch_layout import check_batch_size
from lmjax.training.precision import DTypeName, fastest_dtype

logger = logging.getLogger(__name__)

_EVERY_WORD = VocabularyConfig(min_count=1, lowercase=False, treebank=True)


def pretrain(config: Any) -> dict[str, Any]:
    data, train = config.data, config.train
    check_batch_size(train)
    require(data.final_length is None, "`data.final_length` has no meaning for ELMo, whose state runs on.")
    require(data.temperature is None, "`data.temperature` is for a transformer. ELMo reads its text in one run.")
    require(config.tokenizer.treebank, "ELMo reads words as treebanks split them. Give `tokenizer.treebank`.")
    sources = Sources.of(config, ElmoConfig, paragraphs=True)
    start = sources.start
    with sources.open(config) as workdir:
        if result := workdir.result:
            return result
        given = {part: start.weights[part] for part in ("encoder", "softmax") if part in start.weights} if start else {}
        tokenizer = workdir.tokenizer or vocabulary(sources, config.tokenizer)
        assert isinstance(tokenizer, WordTokenizer)
        shape: Any = replace(start.config, dropout=config.model.dropout) if start else config.model
        description = ModelDescription(shape, tokenizer.vocab_size)
        texts, report = spelled_texts(sources, tokenizer, data.eval_rows * data.length)
        encoder = Elmo(shape, config.dtype or fastest_dtype(), tokenizer.vocab_size)
        objective = BidirectionalLM(config.objective, encoder, texts, data.length, train, given, jax.device_count())
        logger.info(
            f"Pretraining {count_parameters(objective.shapes['encoder']):,} parameters and a softmax over"
            f" {tokenizer.vocab_size - FIRST_WORD_ID:,} words on {len(texts[0]):,} tokens ({len(texts[1]):,} held out),"
            f" in {encoder.dtype}."
        )
        params, result = workdir.train(objective, train, description, tokenizer)
        return workdir.finish(result | report, description, tokenizer, params)


def tokenizers(config: Any) -> list[tuple[TextCorpus, Tokenizer]]:
    sources = Sources.of(config, ElmoConfig, paragraphs=True)
    any_script = vocabulary(sources, config.tokenizer).any_script
    return [(text, _lexicon(text, any_script)) for text in sources.texts]


def rehearsal(config: Any, dtype: DTypeName, devices: int) -> BidirectionalLM:
    check_batch_size(config.train, devices)
    start, size = initial_model(config, ElmoConfig), assumed_vocab_size(config.tokenizer)
    size = start.description.vocab_size if start and "softmax" in start.weights else size
    encoder, text = Elmo(start.config if start else config.model, dtype, size), random_spelled_text(size)  # type: ignore[arg-type]
    return BidirectionalLM(config.objective, encoder, (text, text), config.data.length, config.train, {}, devices)


def _lexicon(text: TextCorpus, any_script: bool) -> WordTokenizer:
    """Gives a vocabulary of every word of a text, however rare."""
    lexicon = cached_tokenizer(text.read, text.key, _EVERY_WORD, text.cache, any_script)
    assert isinstance(lexicon, WordTokenizer)
    return lexicon


def vocabulary(sources: Sources, config: VocabularyConfig) -> WordTokenizer:
    """Gives the words that the softmax predicts. Imported and fine-tuned models have no softmax, and get new ones."""
    if sources.start and "softmax" in sources.start.weights:
        assert isinstance(sources.start.tokenizer, WordTokenizer)
        return sources.start.tokenizer
    (text,) = sources.train
    words = cached_tokenizer(text.read, text.key, config, text.cache)
    assert isinstance(words, WordTokenizer)
    require(words.words, f"No word of {text.name} occurs {config.min_count} times. Lower `tokenizer.min_count`.")
    return replace(words, spelled=True)


def spelled_texts(
    sources: Sources, tokenizer: WordTokenizer, most_held_out: int
) -> tuple[tuple[SpelledText, SpelledText], dict[str, Any]]:
    """Gives the training text and the held-out one, and the counts that the run's result reports of them.

    The CNN reads every word, also those that the softmax lacks.
    """
    lexicon_of = cache(partial(_lexicon, any_script=tokenizer.any_script))
    (train,), (held_out,), report = sources.tokens(lexicon_of)
    if not sources.uses_v1_rules:  # The first release scored the held-out text's start.
        held_out = held_out.sample(most_held_out)

    def spelled(ids: np.ndarray, text: TextCorpus) -> SpelledText:
        lexicon = lexicon_of(text)
        targets = np.concatenate([np.arange(FIRST_WORD_ID), tokenizer.look_up(lexicon.words)])
        return SpelledText(ids, lexicon.spellings(), targets)

    train_text = spelled(train.ids, sources.texts[0])
    held_out_text = spelled(held_out.ids[:most_held_out], sources.texts[-1])
    return (train_text, held_out_text), report
