"""Trains and scores SetFit at its defaults: the peer of `lmjax finetune --task=classify` on a few rows."""

import argparse
import json

from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

from benchmarks.torch_embedder import read_columns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "eval_data", "workdir", "device"):
        parser.add_argument(f"--{name}", required=True)
    options = parser.parse_args()

    model = SetFitModel.from_pretrained(options.model, device=options.device)
    arguments = TrainingArguments(
        output_dir=options.workdir, save_strategy="no", report_to="none", show_progress_bar=False
    )
    Trainer(model, arguments, train_dataset=Dataset.from_dict(read_columns(options.data))).train()
    model.save_pretrained(options.workdir)
    dev = read_columns(options.eval_data)
    num_right = sum(answer == label for answer, label in zip(model.predict(dev["text"]), dev["label"], strict=True))
    print(json.dumps({"accuracy": 100 * float(num_right) / len(dev["label"])}))


if __name__ == "__main__":
    main()
