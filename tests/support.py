"""Small corpora, tables and configs that tests share."""

import csv
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pytest

import lmjax

ROOT = Path(__file__).parent.parent

TOPICS = {
    "farm": ["goat", "barn", "tractor", "meadow", "harvest", "farmer"],
    "sea": ["whale", "harbour", "sailor", "anchor", "island", "storm"],
    "sky": ["planet", "comet", "rocket", "orbit", "pilot", "cloud"],
}
TINY = {
    "model.layers": 1,
    "model.width": 16,
    "model.heads": 2,
    "model.feed_forward": 32,
    "model.max_length": 32,
    "data.length": 32,
    "tokenizer.vocab_size": 300,
    "train.batch_size": 8,
    "train.steps": 12,
    "train.checkpoint_every": 4,
    "train.log_every": 2,
    "dtype": "float32",
}


def sentence(rng, topic):
    words = rng.choices(TOPICS[topic], k=rng.randint(2, 5))
    return f"The {' and the '.join(words)}."


def write_corpus(path, documents=60, seed=0):
    rng = random.Random(seed)
    topics = rng.choices(list(TOPICS), k=documents)
    path.write_text("\n\n".join("\n".join(sentence(rng, t) for _ in range(rng.randint(3, 12))) for t in topics))
    return path


def write_table(path, rows=200, seed=0):
    rng = random.Random(seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["body", "other", "topic", "price"])
        for topic in rng.choices(list(TOPICS), k=rows):
            writer.writerow(
                [sentence(rng, topic), sentence(rng, "sea"), topic, 5000 + 1000 * list(TOPICS).index(topic)]
            )
    return path


def tiny_pretraining(corpus, workdir, changes=None, preset="bert_tiny"):
    return lmjax.preset(preset, {**TINY, "data.train": str(corpus), "workdir": str(workdir), **(changes or {})})


def tiny_elmo(corpus, workdir, changes=None):
    shape = {"model.filters": (8, 8), "model.filter_widths": (1, 3), "model.projection": 12, "model.cells": 24}
    train = {"train.steps": 150, "train.batch_size": 8, "train.checkpoint_every": 50, "train.muon_learning_rate": 0.03}
    rest = {"data.train": str(corpus), "data.length": 8, "objective.samples": 16, "model.dropout": 0.1}
    settings = shape | train | rest | {"dtype": "float32", "workdir": str(workdir)}
    return lmjax.preset("elmo_tiny", settings | (changes or {}))


def tiny_finetuning(model, table, workdir, changes=None):
    train = lmjax.TrainConfig(steps=200, batch_size=16, learning_rate=5e-3)
    config = lmjax.FinetuneConfig(
        model=str(model), task="classify", data=str(table), text="body", label="topic", train=train, dtype="float32"
    )
    return lmjax.override(
        config, {"pooling": "mean", "cross_validate": False, "workdir": str(workdir), **(changes or {})}
    )


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def start(*arguments, devices=1, before=(), env=None, **options):
    """Starts Python in a process of its own, with simulated devices."""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"} | (env or {})
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*before, sys.executable, *map(str, arguments)], env=env, text=True, **pipes, **options)


def isolated(*arguments, setup="true", **options):
    """The same in namespaces of its own, where no address but loopback can be reached."""
    unshare = ["unshare", "-nm" if os.geteuid() == 0 else "-rnm", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "ip link set lo up"], capture_output=True).returncode:
        absent("needs `unshare -n` and iproute2's `ip`")
    return start(*arguments, before=[*unshare, f'ip link set lo up && {setup} && exec "$@"', "sh"], **options)


def two_machines(folder, first, second, envs=({}, {}), **options):
    """Starts two lists of Python's arguments as if on two machines, which reach only each other, over loopback.

    JAX tells machines apart by their boot ids, so each process gets its own, from a file in `folder`.
    """
    mounts = []
    for number in range(2):
        boot_id = folder / f"boot_id{number}"
        boot_id.write_text(f"{uuid.uuid4()}\n")
        mounts.append(f"mount --bind {shlex.quote(str(boot_id))} /proc/sys/kernel/random/boot_id")
    leader = isolated(*first, setup=mounts[0], env=envs[0], **options)
    while leader.poll() is None and not Path(f"/proc/{leader.pid}/comm").read_text().startswith("python"):
        time.sleep(0.01)  # Its network is ready once Python has started.
    assert leader.poll() is None, leader.communicate()
    user = [] if os.geteuid() == 0 else ["-U", "--preserve-credentials"]
    same_network = ["nsenter", "-t", str(leader.pid), "-n", *user]
    own_boot_id = ["unshare", "-m", "sh", "-c", f'{mounts[1]} && exec "$@"', "sh"]
    return leader, start(*second, before=[*same_network, *own_boot_id], env=envs[1], **options)


def absent(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def result_of(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return json.loads(out.splitlines()[-1])


def tensors(tree):
    from flax.traverse_util import flatten_dict

    return {name: np.asarray(tensor) for name, tensor in flatten_dict(tree, sep="/").items()}


def assert_same_bits(first, second):
    first, second = tensors(first), tensors(second)
    assert first.keys() == second.keys()
    assert [name for name in first if first[name].tobytes() != second[name].tobytes()] == []


def assert_close(first, second, tolerance):
    first, second = tensors(first), tensors(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=tolerance, rtol=0, err_msg=name)


def records(workdir, name):
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line[name] for line in lines if name in line}


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def stream_of(documents, first_id=5):
    """A token stream whose ids count up, from each document's length. Words have 2 tokens and sentences 6."""
    from lmjax.data.corpus.token_stream import TokenStream

    places = np.concatenate([np.arange(length) for length in documents])
    starts = (places % 2 == 0).astype(np.uint8) + (places % 6 == 0)
    return TokenStream(np.arange(len(places)) + first_id, starts, np.cumsum([0, *documents[:-1]]))


def numbered_tokenizer(folder, size):
    """[PAD] [UNK] [CLS] [SEP] [MASK], then w5, w6 and so on."""
    from lmjax.tokenizers.loading import load_tokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{index}" for index in range(5, size))]
    (folder / "vocab.txt").write_text("\n".join(words))
    return load_tokenizer(folder / "vocab.txt")


def evaluate(model, data, **settings):
    return lmjax.run(lmjax.EvaluateConfig(model=str(model), data=str(data), **settings))


def rescore(task, data, predictions, **settings):
    return evaluate("", data, task=task, predictions=str(predictions), **settings)


def predict(model, path, **settings):
    found = lmjax.run(lmjax.PredictConfig(model=str(model), input=str(path), **settings))
    return found if isinstance(found, dict) else list(found)


def report_of(result):
    return Path(result["model"]).parent / "report"


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_parallel(folder, name, pairs=300, seed=0):
    """Writes NAME.en and NAME.de, in a made-up language that has each word in capitals, and returns their paths."""
    rng = random.Random(seed)
    words = [word for topic in TOPICS.values() for word in topic[:3]]
    sources = [" ".join(rng.sample(words, rng.randint(4, 5))) for _ in range(pairs)]
    paths = folder / f"{name}.en", folder / f"{name}.de"
    paths[0].write_text("".join(f"{source}\n" for source in sources))
    paths[1].write_text("".join(f"{source.upper()}\n" for source in sources))
    return paths
