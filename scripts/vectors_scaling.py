"""How the time and memory of pretraining word vectors grow with ten times the text, at a fixed vocabulary.

    python scripts/vectors_scaling.py --data=FOLDER [PRESET ...]

The texts are a tenth of the folder's `wikipedia` and all of it. Each run is the whole command, from an empty cache.
Memory is the peak of the process's anonymous pages, which leaves out the mapped cache. Linux only.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lmjax.data.files import find_files


def measure(preset: str, files: list[Path], words: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config={preset}", f"--workdir={folder}/run", f"--data.cache={folder}/cache"]
        flags += [f"--tokenizer.vocab_size={words}", "--data.train", *map(str, files)]
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen([sys.executable, "-m", "lmjax.pretrain", *flags], stdout=subprocess.DEVNULL)
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.02)
    if process.returncode:
        sys.exit(process.returncode)
    return round(time.perf_counter() - start, 1), round(peak / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("presets", nargs="*", default=["cbow", "skipgram", "glove", "spectral"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--words", type=int, default=10_000, help="the vocabulary, which the small text must fill")
    options = parser.parse_args()
    files = find_files(str(options.data / "wikipedia"), "--data")
    for preset in options.presets:
        measure(preset, files[:1], options.words)  # so that numba compiles in neither run
        seconds, megabytes = zip(*(measure(preset, x, options.words) for x in (files[::10], files)), strict=True)
        ratios = {"time": round(seconds[1] / seconds[0], 2), "memory": round(megabytes[1] / megabytes[0], 2)}
        print(json.dumps({"preset": preset, **ratios, "seconds": seconds, "megabytes": megabytes}), flush=True)


if __name__ == "__main__":
    main()
