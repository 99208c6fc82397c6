"""The peak memory of `lmjax predict` on some rows, and on ten times as many.

python scripts/predict_memory.py --model=runs/sst2 --data=glue/SST-2/train.tsv --text=sentence
"""

import argparse
import csv
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lmjax.data.tables.reader import read_table


def peak_mb(model: str, texts: list[str], rows: int) -> int:
    with tempfile.NamedTemporaryFile("w", suffix=".csv", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [text] for text in itertools.chain(["text"], itertools.islice(itertools.cycle(texts), rows))
        )
        file.flush()
        command = [sys.executable, "-m", "lmjax", "predict", f"--model={model}", f"--input={file.name}", "--text=text"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            answered = sum(1 for _ in process.stdout or ())
            _, status, usage = os.wait4(process.pid, 0)
    if status or answered != rows:
        sys.exit(f"predict answered {answered:,} of {rows:,} rows")
    return round(usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True, help="a table whose texts are repeated as often as needed")
    parser.add_argument("--text", default="text")
    parser.add_argument("--rows", type=int, default=20_000)
    options = parser.parse_args()
    texts = [row.cells[0] for row in read_table(options.data, [options.text])]
    peak_mb(options.model, texts, options.rows)  # fills the cache of compiled programs, so that both runs find it
    few, many = (peak_mb(options.model, texts, options.rows * factor) for factor in (1, 10))
    print(json.dumps({"rows": options.rows, "peak_mb": few, "peak_mb_tenfold": many, "ratio": round(many / few, 2)}))


if __name__ == "__main__":
    main()
