"""Small corpora, and their co-occurrence counts by the definition."""

import numpy as np

from lmjax.data.corpus.token_stream import TokenStream
from lmjax.io.cache import digest
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.word_vectors.word_corpus import WordCorpus


def stream(documents):
    ids = np.array([token for document in documents for token in document], np.int32)
    return TokenStream(ids, np.ones(len(ids), np.uint8), np.cumsum([0, *map(len, documents)])[:-1])


def word_corpus(documents, vocab_size, cache, held_out=None):
    return WordCorpus(stream(documents), held_out and stream(held_out), vocab_size, digest(documents), cache)


def random_documents(vocab_size, count, seed=0, topics=1):
    """Documents of 30 words. Each draws on the ids that leave one remainder when divided by `topics`."""
    random, words = np.random.default_rng(seed), np.arange(FIRST_WORD_ID, vocab_size)
    return [random.choice(words[words % topics == number % topics], 30).tolist() for number in range(count)]


def counted_by_hand(documents, vocab_size, window, harmonic):
    counts = np.zeros((vocab_size, vocab_size))
    for document in documents:
        words = [token for token in document if token >= FIRST_WORD_ID]
        for here, word in enumerate(words):
            for there, context in enumerate(words):
                if 0 < abs(here - there) <= window:
                    counts[word, context] += 1 / abs(here - there) if harmonic else 1
    return counts
