"""Random text with the statistics that decide a batch's shapes, for a step that is compiled without a corpus."""

import logging

import numpy as np

from lmjax.data.batching.elmo_batches import SpelledText
from lmjax.data.batching.pair_rows import PairRows
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.pipelines import wordpiece_pipeline
from lmjax.tokenizers.special_tokens import SPECIAL_NAMES
from lmjax.tokenizers.tokenizer import SENTENCE_START, WORD_START, Tokenizer
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, SPELLING_BYTES, VocabularyConfig

logger = logging.getLogger(__name__)

_NUM_TOKENS = 1_000_000
_DEFAULT_NUM_WORDS = 1_000_000
_NUM_PAIR_ROWS = 256
_PAIR_ROW_FILL = 0.9
_ZIPF_EXPONENT = 1.1
_SENTENCE_START_RATE = 0.04


def assumed_vocab_size(config: VocabularyConfig) -> int:
    """Returns the size of a word vocabulary whose corpus has as many distinct words as the config allows."""
    if config.vocab_size is None:
        logger.info(
            f"Taking the vocabulary to have {_DEFAULT_NUM_WORDS:,} words. `tokenizer.vocab_size` gives another size."
        )
    return FIRST_WORD_ID + (config.vocab_size or _DEFAULT_NUM_WORDS)


def numbered_tokenizer(size: int) -> Tokenizer:
    """Returns a WordPiece tokenizer whose entries are the special tokens, and then numbers."""
    entries = [*SPECIAL_NAMES.values(), *map(str, range(FIRST_WORD_ID, size))]
    vocabulary = {entry: token_id for token_id, entry in enumerate(entries)}
    return PipelineTokenizer(wordpiece_pipeline(vocabulary, True), SPECIAL_NAMES)


def random_stream(vocab_size: int) -> TokenStream:
    """Returns one document whose words follow Zipf's law, in sentences of 25 tokens on average."""
    random = np.random.default_rng(0)
    weights = np.arange(1, vocab_size - FIRST_WORD_ID + 1) ** -_ZIPF_EXPONENT
    ids = FIRST_WORD_ID + random.choice(len(weights), _NUM_TOKENS, p=weights / weights.sum()).astype(np.int32)
    starts = np.where(random.random(_NUM_TOKENS) < _SENTENCE_START_RATE, SENTENCE_START, WORD_START).astype(np.uint8)
    return TokenStream(ids, starts, documents=np.zeros(1, int))


def random_pair_rows(vocab_size: int, length: int) -> PairRows:
    """Returns rows of parallel text, with sentences of 25 tokens on average and a little padding."""
    random = np.random.default_rng(0)
    ids = random.integers(FIRST_WORD_ID, vocab_size, (_NUM_PAIR_ROWS, 2, length), np.int32)
    segments = 1 + (random.random((_NUM_PAIR_ROWS, 1, length)) < _SENTENCE_START_RATE).cumsum(axis=-1)
    is_token = np.arange(length) < _PAIR_ROW_FILL * length
    return PairRows(ids * is_token, segments.repeat(2, axis=1) * is_token)


def random_spelled_text(vocab_size: int) -> SpelledText:
    """Returns text for ELMo. Rarer words are longer, so a batch has about as many long words as an English one."""
    random = np.random.default_rng(0)
    lengths = 1 + random.poisson(np.minimum(0.8 * np.log1p(np.arange(vocab_size)), 7.5))
    letters = random.integers(ord("a"), ord("z") + 1, (vocab_size, SPELLING_BYTES), np.uint8)
    spellings = letters * (np.arange(SPELLING_BYTES) < lengths[:, None])
    return SpelledText(random_stream(vocab_size).ids, spellings, np.arange(vocab_size))
