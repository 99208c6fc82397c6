"""Runs the main job at a tiny size in the current folder, to check an install that has no reference library."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path


def lmjax(line: str) -> dict:
    command = [str(Path(sys.executable).with_name("lmjax")), *line.split()]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def main() -> None:
    assert not any(map(importlib.util.find_spec, ("torch", "tensorflow", "transformers")))
    homes = {"goat": "eats hay in the barn", "whale": "dives deep at sea"}
    rows = [(f"{word} number {n} {home}.", word) for n in range(100) for word, home in homes.items()]
    Path("text.txt").write_text("\n".join(text for text, _ in rows))
    Path("table.csv").write_text("text,label\n" + "\n".join(map(",".join, rows)))

    assert (
        lmjax("pretrain --config=fast_tiny --data.train=text.txt --train.steps=4 --train.checkpoint_every=2")["step"]
        == 4
    )
    assert lmjax("finetune --model=runs/fast_tiny --task=classify --data=table.csv --train.steps=40")["accuracy"] == 100
    assert lmjax("evaluate --model=runs/classify --data=table.csv")["examples"] == 200
    assert lmjax("predict --model=runs/classify --input=text.txt")["label"] == "whale"
    assert lmjax("embed --model=runs/fast_tiny/checkpoints/2 --input=text.txt")["width"] == 128
    assert lmjax("export --model=runs/classify --output=exported")["format"] == "hf"
    demo = subprocess.run([sys.executable, "-m", "lmjax", "demo"], capture_output=True, text=True)
    assert demo.returncode == 2 and "pip install" in demo.stderr and "[demo]" in demo.stderr
    print(f"The smoke run passed on Python {sys.version.split()[0]}.")


if __name__ == "__main__":
    main()
