"""The perplexity of an interpolated Kneser-Ney bigram model, on the text and the vocabulary of an ELMo preset.

    python scripts/kneser_ney.py --train=FILES --eval=FILES [--config=elmo_tiny]

It is scored on the same words and sentence boundaries as `lmjax pretrain` scores, in both directions.
"""

import argparse
import json

import numpy as np

import lmjax
from lmjax.data.batching.elmo_batches import SpelledText
from lmjax.pretraining.recipes.elmo import ElmoRecipe
from lmjax.tokenizers.word_tokenizer import SPECIAL_TOKEN_IDS


def estimate_discounts(counts: np.ndarray) -> np.ndarray:
    """Returns Chen and Goodman's discounts for bigrams seen once, twice and more often, from the counts of counts."""
    n = np.bincount(counts, minlength=5)[:5].clip(1)  # n[k] bigrams occur k times.
    k = np.arange(1, 4)
    return np.clip(k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[2:] / n[1:4], 0.1, k)


def perplexity(train: np.ndarray, held_out: np.ndarray, vocab_size: int) -> float:
    """Returns the held-out perplexity. Both texts are circular: the first word follows the last."""
    # A bigram is stored as one number, first * vocab_size + second.
    bigrams, counts = np.unique(train * vocab_size + np.roll(train, -1), return_counts=True)
    first_words, second_words = np.divmod(bigrams, vocab_size)
    discounts = estimate_discounts(counts)[np.minimum(counts, 3) - 1]
    context_counts = np.bincount(first_words, counts, vocab_size)
    context_discounts = np.bincount(first_words, discounts, vocab_size)
    distinct_contexts = np.bincount(second_words, minlength=vocab_size).clip(1)

    contexts = held_out
    words = np.roll(held_out, -1)
    queries = contexts * vocab_size + words
    indices = np.searchsorted(bigrams, queries).clip(max=len(bigrams) - 1)
    discounted_counts = np.where(bigrams[indices] == queries, (counts - discounts)[indices], 0)
    continuation = distinct_contexts[words] / distinct_contexts.sum()
    interpolated = (discounted_counts + context_discounts[contexts] * continuation) / context_counts[contexts].clip(1)
    probabilities = np.where(context_counts[contexts] > 0, interpolated, continuation)
    return float(np.exp(-np.log(probabilities).mean()))


def word_ids(text: SpelledText) -> np.ndarray:
    """Returns the text in the softmax's vocabulary, with one id for both kinds of sentence boundary."""
    words = text.targets[text.ids].astype(np.int64)
    return np.where(words == SPECIAL_TOKEN_IDS.cls, SPECIAL_TOKEN_IDS.sep, words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default="elmo_tiny")
    parser.add_argument("--train", nargs="+", required=True)
    parser.add_argument("--eval", nargs="*", default=[])
    options = parser.parse_args()
    recipe = ElmoRecipe(lmjax.preset(options.config, {"data.train": options.train, "data.eval": options.eval}))
    tokenizer = recipe.make_tokenizer()
    texts = recipe.spell_texts(tokenizer)
    train = word_ids(texts.train)
    held_out = word_ids(texts.held_out)
    result = {
        "forward_perplexity": perplexity(train, held_out, tokenizer.vocab_size),
        "backward_perplexity": perplexity(train[::-1], held_out[::-1], tokenizer.vocab_size),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
