"""Fine-tunes in transformers and scores the dev split: the peer of `lmjax finetune`, with its recipe given by flags.

It is a bare loop, which is quicker than `Trainer`. Batches hold examples of like length, which saves padding.
"""

import argparse
import csv
import gzip
import json
import random
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.settings import PEERS, Torch

COLUMNS = {"sst2": ["sentence", "label"], "mrpc": ["#1 String", "#2 String", "Quality"]}
_POOL = 50  # batches that are sorted by length together


def lines_of(folder: Path, name: str) -> Any:
    (path,) = folder.glob(f"{name}*")
    return (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig")


def read_table(folder: Path, name: str, task: str, tokenizer: Any) -> list[dict[str, Any]]:
    rows = list(csv.DictReader(lines_of(folder, name), delimiter="\t", quoting=csv.QUOTE_NONE))
    *texts, labels = ([row[column] for row in rows] for column in COLUMNS[task])
    encoded = tokenizer(*texts, truncation=True, max_length=128) | {"labels": list(map(int, labels))}
    return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]


def read_conll(folder: Path, name: str, tags: list[str], tokenizer: Any) -> list[dict[str, Any]]:
    """The first piece of each word has its IOB2 tag."""
    rows = (line.split() for line in lines_of(folder, name) if not line.startswith("-DOCSTART-"))
    sentences = [list(words) for filled, words in groupby(rows, bool) if filled]
    encoded, examples = tokenizer([[row[0] for row in x] for x in sentences], is_split_into_words=True), []
    for number, sentence in enumerate(sentences):
        own, owners = ["O", *(row[-1] for row in sentence)], [None, *encoded.word_ids(number)]
        own = [tag if tag[2:] == own[n][2:] or tag == "O" else f"B{tag[1:]}" for n, tag in enumerate(own[1:])]
        tags += [tag for tag in dict.fromkeys(own) if tag not in tags]
        labels = [-100 if x in (None, owners[n]) else tags.index(own[x]) for n, x in enumerate(owners[1:])]
        examples.append({name: values[number] for name, values in encoded.items()} | {"labels": labels})
    return examples


def batches(examples: list[dict[str, Any]], size: int, device: str) -> list[dict[str, torch.Tensor]]:
    def column(batch: list[dict[str, Any]], name: str) -> torch.Tensor:
        values, filler = [x[name] for x in batch], -100 * (name == "labels")
        if isinstance(values[0], list):
            values = [x + [filler] * (len(values[-1]) - len(x)) for x in values]
        return torch.tensor(values, device=device)

    examples, groups = random.sample(examples, len(examples)), []
    for start in range(0, len(examples), size * _POOL):
        pool = sorted(examples[start : start + size * _POOL], key=lambda x: len(x["input_ids"]))
        groups += [pool[n : n + size] for n in range(0, len(pool), size)]
    return [{name: column(group, name) for name in group[0]} for group in random.sample(groups, len(groups))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in {"model": str, "task": str, "data": Path, "workdir": Path, "device": str, "peer": str}.items():
        parser.add_argument(f"--{name}", type=kind, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--learning_rate", type=float, required=True)
    options, tags = parser.parse_args(), list[str]()
    transformers.set_seed(0)
    transformers.logging.set_verbosity_error()
    how, tokenizer = (
        Torch(options.device, *PEERS[options.peer]),
        transformers.BertTokenizer.from_pretrained(options.model),
    )
    if options.task == "ner":
        train, dev = (read_conll(options.data, name, tags, tokenizer) for name in ("eng.train", "eng.testa"))
        model = transformers.BertForTokenClassification.from_pretrained(options.model, num_labels=len(tags))
    else:
        train, dev = (read_table(options.data, name, options.task, tokenizer) for name in ("train.tsv", "dev.tsv"))
        model = transformers.BertForSequenceClassification.from_pretrained(options.model)
    forward, steps = how.forward(model.to(how.device).train(), dynamic=True), options.epochs * -(-len(train) // 32)
    groups = [
        {"params": [x for x in model.parameters() if x.ndim == n], "weight_decay": 0.01 * (n - 1)} for n in (1, 2)
    ]
    optimizer = torch.optim.AdamW(groups, options.learning_rate, eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for batch in (batch for _ in range(options.epochs) for batch in batches(train, 32, how.device)):
        with how.autocast():
            loss = forward(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    gold, guessed = [], []
    model.eval()
    with torch.inference_mode(), how.autocast():
        for batch in batches(dev, 64, how.device):
            for right, found in zip(batch["labels"], model(**batch).logits.argmax(-1), strict=True):
                gold.append(right[right >= 0].tolist())
                guessed.append(found[right >= 0].tolist())
    model.save_pretrained(options.workdir)
    if options.task == "ner":
        from seqeval.metrics import f1_score

        print(json.dumps({"f1": 100 * f1_score(*([[tags[n] for n in x] for x in side] for side in (gold, guessed)))}))
    else:
        print(json.dumps({"accuracy": 100 * sum(x == y for x, y in zip(gold, guessed, strict=True)) / len(gold)}))


if __name__ == "__main__":
    main()
