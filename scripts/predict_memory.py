"""Measures the peak memory of `lmjax predict` on some rows, and on ten times as many.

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
    """Runs `lmjax predict` on a table of so many rows, and returns the process's peak memory in megabytes."""
    with tempfile.NamedTemporaryFile("w", suffix=".csv", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text"])
        writer.writerows([text] for text in itertools.islice(itertools.cycle(texts), rows))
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
    peak = peak_mb(options.model, texts, options.rows)
    tenfold_peak = peak_mb(options.model, texts, 10 * options.rows)
    ratio = round(tenfold_peak / peak, 2)
    print(json.dumps({"rows": options.rows, "peak_mb": peak, "peak_mb_tenfold": tenfold_peak, "ratio": ratio}))


if __name__ == "__main__":
    main()
