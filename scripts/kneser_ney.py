"""The perplexity of an interpolated Kneser-Ney bigram model, on the text and the vocabulary of an ELMo preset.

    python scripts/kneser_ney.py --train=FILES --eval=FILES [--config=elmo_tiny]

It is scored on the same words and sentence borders as `lmjax pretrain` scores, in both directions.
"""

import argparse
import json

import numpy as np

import lmjax
from lmjax.data.batching.elmo_batches import SpelledText
from lmjax.pretraining.recipes.elmo import spelled_texts, vocabulary
from lmjax.pretraining.sources import Sources
from lmjax.tokenizers.word_tokenizer import SPECIAL_TOKEN_IDS


def perplexity(train: np.ndarray, held_out: np.ndarray, size: int) -> float:
    """With Chen and Goodman's three discounts, estimated from the counts of counts. Both texts are rings."""
    pairs, counts = np.unique(train * size + np.roll(train, -1), return_counts=True)
    n = np.bincount(counts, minlength=5)[:5].clip(1)
    ranks = np.arange(1, 4)
    discounts = np.clip(ranks - (ranks + 1) * n[1] / (n[1] + 2 * n[2]) * n[2:] / n[1:4], 0.1, ranks)
    taken = discounts[np.minimum(counts, 3) - 1]
    totals, spare = (np.bincount(pairs // size, weights, size) for weights in (counts, taken))
    contexts = np.bincount(pairs % size, minlength=size).clip(1)

    before, after = held_out, np.roll(held_out, -1)
    places = np.searchsorted(pairs, before * size + after).clip(max=len(pairs) - 1)
    kept = np.where(pairs[places] == before * size + after, (counts - taken)[places], 0)
    lower = contexts[after] / contexts.sum()
    chances = np.where(totals[before] > 0, (kept + spare[before] * lower) / totals[before].clip(1), lower)
    return float(np.exp(-np.log(chances).mean()))


def words_of(text: SpelledText) -> np.ndarray:
    words = text.targets[text.ids].astype(np.int64)
    return np.where(words == SPECIAL_TOKEN_IDS.cls, SPECIAL_TOKEN_IDS.sep, words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default="elmo_tiny")
    parser.add_argument("--train", nargs="+", required=True)
    parser.add_argument("--eval", nargs="*", default=[])
    options = parser.parse_args()
    config = lmjax.preset(options.config, {"data.train": options.train, "data.eval": options.eval})
    sources = Sources.of(config, lmjax.ElmoConfig, paragraphs=True)
    tokenizer = vocabulary(sources, config.tokenizer)
    texts, _ = spelled_texts(sources, tokenizer, config.data.eval_rows * config.data.length)
    train, held_out = map(words_of, texts)
    ways = {"forward_perplexity": 1, "backward_perplexity": -1}
    print(
        json.dumps(
            {name: perplexity(train[::way], held_out[::way], tokenizer.vocab_size) for name, way in ways.items()}
        )
    )


if __name__ == "__main__":
    main()
