"""Random text with the statistics that decide a batch's shapes, for a step that is compiled without a corpus."""

import logging

import numpy as np

from lmjax.data.batching.elmo_batches import SpelledText
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.pipelines import wordpiece_pipeline
from lmjax.tokenizers.tokenizer import SPECIAL_NAMES, Tokenizer
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, SPELLING_BYTES, VocabularyConfig

logger = logging.getLogger(__name__)

_TOKENS = _WORDS = 1_000_000


def assumed_vocab_size(config: VocabularyConfig) -> int:
    """Its entries, if the corpus has as many words as it may take."""
    if config.vocab_size is None:
        logger.info(f"Taking the vocabulary to have {_WORDS:,} words. `tokenizer.vocab_size` gives another size.")
    return FIRST_WORD_ID + (config.vocab_size or _WORDS)


def numbered_tokenizer(size: int) -> Tokenizer:
    entries = [*SPECIAL_NAMES.values(), *map(str, range(FIRST_WORD_ID, size))]
    return PipelineTokenizer(wordpiece_pipeline({x: id for id, x in enumerate(entries)}, True), SPECIAL_NAMES)


def random_stream(vocab_size: int) -> TokenStream:
    """One document by Zipf's law, in sentences of 25 tokens."""
    random, weights = np.random.default_rng(0), np.arange(1, vocab_size - FIRST_WORD_ID + 1) ** -1.1
    ids = FIRST_WORD_ID + random.choice(len(weights), _TOKENS, p=weights / weights.sum()).astype(np.int32)
    return TokenStream(ids, 1 + (random.random(_TOKENS) < 0.04).astype(np.uint8), np.zeros(1, int))


def random_spelled_text(vocab_size: int) -> SpelledText:
    """The rarer a word the longer, which gives a batch about as many short and long ones as English does."""
    random = np.random.default_rng(0)
    lengths = 1 + random.poisson(np.minimum(0.8 * np.log1p(np.arange(vocab_size)), 7.5))
    letters = random.integers(97, 123, (vocab_size, SPELLING_BYTES), np.uint8)
    spellings = letters * (np.arange(SPELLING_BYTES) < lengths[:, None])
    return SpelledText(random_stream(vocab_size).ids, spellings, np.arange(vocab_size))
