"""How a whole command's time and memory grow with ten times the text, at a fixed vocabulary and from an empty cache.

    python scripts/scaling.py --data=FOLDER pretrain cbow      # a tenth of the folder's `wikipedia`, and all of it
    python scripts/scaling.py --data=FOLDER prepare bert_base  # 60 MB and 600 MB, made by repeating it

Memory is the peak of the anonymous pages of the process and its workers, which leaves out the mapped cache. Linux only.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from lmjax.data.files import find_files, open_binary


def kilobytes(pid: int) -> int:
    """Returns the anonymous memory of a process and its descendants, or 0 if it has just ended."""
    with suppress(OSError, TypeError):
        total = int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        for thread in Path(f"/proc/{pid}/task").iterdir():
            total += sum(kilobytes(int(child)) for child in (thread / "children").read_text().split())
        return total
    return 0


def measure(command: list[str], files: list[Path]) -> tuple[float, float]:
    """Runs an lmjax command on the files, and returns its seconds and its peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--workdir={folder}/run", f"--data.cache={folder}/cache", "--data.train", *map(str, files)]
        start = time.perf_counter()
        peak = 0
        process = subprocess.Popen([sys.executable, "-m", "lmjax", *command, *flags], stdout=sys.stderr)
        while process.poll() is None:
            peak = max(peak, kilobytes(process.pid))
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return round(time.perf_counter() - start, 1), round(peak / 1024)


def write_repeated(files: list[Path], path: Path, megabytes: int) -> list[Path]:
    """Writes the files again and again into one of that size."""
    with path.open("wb") as output:
        for file in itertools.takewhile(lambda _: output.tell() < megabytes * 10**6, itertools.cycle(files)):
            with open_binary(file) as text:
                output.write(text.read())
    return [path]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["pretrain", "prepare"])
    parser.add_argument("preset")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--words", type=int, default=10_000, help="pretrain's vocabulary, which the small text must fill"
    )
    options = parser.parse_args()
    files = find_files(str(options.data / "wikipedia"), "data")
    command = [options.command, f"--config={options.preset}"]
    with tempfile.TemporaryDirectory() as folder:
        if options.command == "prepare":
            texts = [write_repeated(files, Path(folder, str(size)), size) for size in (60, 600)]
        else:
            command.append(f"--tokenizer.vocab_size={options.words}")
            texts = [files[::10], files]
            measure(command, files[:1])  # so that numba compiles in neither run
        seconds, megabytes = zip(*(measure(command, text) for text in texts), strict=True)
    ratios = {"time": round(seconds[1] / seconds[0], 2), "memory": round(megabytes[1] / megabytes[0], 2)}
    print(json.dumps({**ratios, "seconds": seconds, "megabytes": megabytes}))


if __name__ == "__main__":
    main()
