"""lmjax's speed beside its peers', as docs/speed.md describes it. Needs the extras `dev` and `benchmark`.

python scripts/benchmark.py --data=FOLDER [ROW ...] [--device=cuda] [--write]
"""

import argparse
import json
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import beam_search, commands, default_recipes, embedding, report, serving, steps, vectors
from benchmarks.settings import PEERS

ROWS = {
    "bert_tiny": ("Pretraining BERT-Tiny", "tokens/s", partial(steps.pretraining, "bert_tiny")),
    "bert_mini": ("Pretraining BERT-Mini", "tokens/s", partial(steps.pretraining, "bert_mini")),
    "bert_base": ("Pretraining BERT-base", "tokens/s", partial(steps.pretraining, "bert_base")),
    "sst2": ("Fine-tuning BERT-Tiny on SST-2", "s", partial(commands.finetuning, "sst2")),
    "ner": ("Fine-tuning BERT-Tiny on CoNLL-2003", "s", partial(commands.finetuning, "ner")),
    "mrpc": ("Fine-tuning MiniLM on MRPC", "s", partial(commands.finetuning, "mrpc")),
    "sst2_score": ("To the usual score on SST-2", "s", partial(default_recipes.time_to_score, "sst2")),
    "ner_score": ("To the usual score on CoNLL-2003", "s", partial(default_recipes.time_to_score, "ner")),
    "mrpc_score": ("To the usual score on MRPC", "s", partial(default_recipes.time_to_score, "mrpc")),
    "embedder": ("Training MiniLM into an embedder", "s", commands.embedder),
    "few_shot": ("Training MiniLM on ten rows a label", "s", commands.few_shot),
    "embed": ("Embedding with BERT-base", "texts/s", embedding.embedding),
    "int8_short": ("MiniLM as int8, short texts", "texts/s", partial(serving.serving, "onnx", "short")),
    "int8_long": ("MiniLM as int8, abstracts", "texts/s", partial(serving.serving, "onnx", "long")),
    "int8_one": ("MiniLM as int8, one text at a time", "texts/s", partial(serving.serving, "onnx", "one")),
    "jax_short": ("MiniLM in fp32, short texts", "texts/s", partial(serving.serving, "jax", "short")),
    "jax_long": ("MiniLM in fp32, abstracts", "texts/s", partial(serving.serving, "jax", "long")),
    "jax_one": ("MiniLM in fp32, one text at a time", "texts/s", partial(serving.serving, "jax", "one")),
    "beams": ("t5-small's beam search", "texts/s", beam_search.translate),
    "cbow": ("CBOW", "words/s", partial(vectors.word2vec, "cbow")),
    "skipgram": ("Skip-gram", "words/s", partial(vectors.word2vec, "skipgram")),
    "elmo": ("Pretraining ELMo", "tokens/s", partial(steps.pretraining, "elmo")),
    "elmo_small": ("Pretraining the small ELMo", "tokens/s", partial(steps.pretraining, "elmo_small")),
    "help": ("lmjax --help", "s", commands.usage),
    "first_answer": ("A new process's first answer, from ONNX", "s", serving.first_answer),
    "first_step": ("A second run's first step", "s", commands.first_step),
}
ONLY_BY_NAME = ("few_shot", "beams")
"""These rows are no part of a whole run. Their figures are in docs/results.md."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default all but {', '.join(ONLY_BY_NAME)}"
    )
    parser.add_argument("--data", type=Path, default=Path("data"), help="pretraining's rows need none")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--turns", type=int, default=3, help="timed turns of each side; fine-tuning takes one")
    parser.add_argument("--epochs", type=int, help="of fine-tuning, in place of the row's own")
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="try only these of PyTorch's settings")
    parser.add_argument("--write", action="store_true", help="put a CPU's rows into the docs, and draw the chart")
    options = parser.parse_args()
    if options.rows and (unknown := set(options.rows) - set(ROWS)):
        parser.error(f"there is no row {unknown.pop()}")
    rows = options.rows or [name for name in ROWS if name not in ONLY_BY_NAME]
    reading = [name for name in rows if not name.startswith(("bert", "elmo", "help"))]
    if reading and not options.data.is_dir():
        parser.error(f"the row {reading[0]} needs --data, and there is no folder {options.data}")
    os.environ.update(
        GLIBC_TUNABLES="glibc.malloc.hugetlb=1", JAX_PLATFORMS="cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false"
    )
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    for name in rows:
        title, unit, run = ROWS[name]
        with tempfile.TemporaryDirectory() as cache:
            os.environ.update(LMJAX_CACHE=cache, TORCHINDUCTOR_CACHE_DIR=f"{cache}/torch")
            sides = run(options)
        print(
            json.dumps({"row": name, "sides": sides}),
            line := report.line(name, title, unit, sides),
            sep="\n",
            flush=True,
        )
        if options.write and options.device == "cpu" and name not in ONLY_BY_NAME:
            report.write({name: line}, list(ROWS))


if __name__ == "__main__":
    main()
