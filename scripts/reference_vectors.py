"""Trains gensim's word2vec with the settings of the `cbow` and `skipgram` presets, and writes its vectors.

python scripts/reference_vectors.py --data=FILES --kind=cbow --output=vectors.bin
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.vectors import gensim_model, write_words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--kind", choices=["cbow", "skipgram"], required=True)
    parser.add_argument("--output", required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text = write_words(options.data, Path(folder))
        model = gensim_model(text, options.kind)
        model.train(corpus_file=str(text), total_words=model.corpus_total_words, epochs=5)
    model.wv.save_word2vec_format(options.output, binary=True)


if __name__ == "__main__":
    main()
