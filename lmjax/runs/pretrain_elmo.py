"""Pretraining ELMo."""

import logging
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from lmjax.data.lanes import SpelledText
from lmjax.data.random_text import random_spelled_text, stated_vocabulary
from lmjax.data.token_cache import cached_tokenizer
from lmjax.errors import require
from lmjax.models.elmo import Elmo, ElmoConfig
from lmjax.models.weights import count_parameters
from lmjax.objectives.language_model import LanguageModel
from lmjax.pretrained.saved import Description
from lmjax.runs.corpus import Text, held_out_size
from lmjax.runs.sources import Sources, initial_model
from lmjax.text.tokenizer import Tokenizer
from lmjax.text.word_tokenizer import FIRST_WORD, VocabularyConfig, WordTokenizer
from lmjax.training.devices import DTypeName, check_batch_size, fastest_dtype

logger = logging.getLogger(__name__)

_EVERY_WORD = VocabularyConfig(min_count=1, lowercase=False, treebank=True)


def pretrain(config: Any) -> dict[str, Any]:
    data, train = config.data, config.train
    check_batch_size(train)
    require(data.final_length is None, "--data.final_length has no meaning for ELMo, whose state runs on.")
    require(data.temperature is None, "--data.temperature is for a transformer. ELMo reads its text in one run.")
    require(config.tokenizer.treebank, "ELMo reads words as treebanks split them. Give --tokenizer.treebank.")
    sources = Sources.of(config, ElmoConfig, paragraphs=True)
    start = sources.start
    with sources.open(config) as workdir:
        if result := workdir.result:
            return result
        # Imported and fine-tuned models have no softmax, so they get a new vocabulary.
        given = {part: start.weights[part] for part in ("encoder", "softmax") if part in start.weights} if start else {}
        tokenizer = start.tokenizer if start and "softmax" in given else vocabulary(sources, config.tokenizer)
        assert isinstance(tokenizer, WordTokenizer)
        shape: Any = replace(start.config, dropout=config.model.dropout) if start else config.model
        description = Description(shape, tokenizer.vocab_size)
        texts = spelled_texts(sources, tokenizer, data.eval_rows * data.length)
        encoder = Elmo(shape, config.dtype or fastest_dtype(), tokenizer.vocab_size)
        objective = LanguageModel(config.objective, encoder, texts, data.length, train, given, jax.device_count())
        logger.info(
            f"Pretraining {count_parameters(objective.shapes['encoder']):,} parameters and a softmax over"
            f" {tokenizer.vocab_size - FIRST_WORD:,} words on {len(texts[0]):,} tokens ({len(texts[1]):,} held out),"
            f" in {encoder.dtype}."
        )
        params, result = workdir.train(objective, train, description, tokenizer)
        return workdir.finish(result, description, tokenizer, params)


def tokenizers(config: Any) -> list[tuple[Text, Tokenizer]]:
    sources = Sources.of(config, ElmoConfig, paragraphs=True)
    if not (sources.start and "softmax" in sources.start.weights):
        vocabulary(sources, config.tokenizer)
    return [(text, _lexicon(text)) for text in sources.texts]


def rehearsal(config: Any, dtype: DTypeName, devices: int) -> LanguageModel:
    check_batch_size(config.train, devices)
    start, size = initial_model(config, ElmoConfig), stated_vocabulary(config.tokenizer)
    size = start.description.vocab_size if start and "softmax" in start.weights else size
    encoder, text = Elmo(start.config if start else config.model, dtype, size), random_spelled_text(size)  # type: ignore[arg-type]
    return LanguageModel(config.objective, encoder, (text, text), config.data.length, config.train, {}, devices)


def _lexicon(text: Text) -> WordTokenizer:
    lexicon = cached_tokenizer(text.read, text.key, _EVERY_WORD, text.cache)
    assert isinstance(lexicon, WordTokenizer)
    return lexicon


def vocabulary(sources: Sources, config: VocabularyConfig) -> WordTokenizer:
    words = cached_tokenizer(sources.text.read, sources.text.key, config, sources.text.cache)
    assert isinstance(words, WordTokenizer)
    require(
        words.words, f"No word of {sources.text.name} occurs {config.min_count} times. Lower --tokenizer.min_count."
    )
    return replace(words, spelled=True)


def spelled_texts(sources: Sources, tokenizer: WordTokenizer, most_held_out: int) -> tuple[SpelledText, SpelledText]:
    """The text to learn from and the one to score. The CNN reads every word, also those that the softmax lacks."""
    texts = []
    for text in sources.texts:
        lexicon = _lexicon(text)
        targets = np.concatenate([np.arange(FIRST_WORD), tokenizer.look_up(lexicon.words)])
        texts.append(SpelledText(text.tokens(lexicon).ids, lexicon.spellings(), targets))
    if not sources.held_out:
        texts = [replace(texts[0], ids=ids) for ids in np.split(texts[0].ids, [-held_out_size(len(texts[0]))])]
    return texts[0], replace(texts[1], ids=texts[1].ids[:most_held_out])
