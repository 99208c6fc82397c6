"""Trains an embedder with sentence-transformers' trainer: the peer of `lmjax finetune --task=embedding`.

Like lmjax, it scores the dev pairs before and after training, and saves the model.
"""

import argparse
import csv
import json
from pathlib import Path

from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer import evaluation, losses, modules

from benchmarks.settings import PEERS


def read_columns(path: str) -> dict[str, list[str]]:
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    return {name: list(column) for name, column in zip(header, zip(*rows, strict=True), strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "eval_data", "workdir", "device", "peer"):
        parser.add_argument(f"--{name}", required=True)
    for name, kind in {"epochs": float, "batch_size": int, "learning_rate": float}.items():
        parser.add_argument(f"--{name}", type=kind, required=True)
    options = parser.parse_args()
    bf16, compiled = PEERS[options.peer]

    encoder = modules.Transformer(options.model, max_seq_length=256)
    pooling = modules.Pooling(encoder.auto_model.config.hidden_size, "mean")
    model = SentenceTransformer(modules=[encoder, pooling], device=options.device)
    dev = read_columns(options.eval_data)
    evaluator = evaluation.EmbeddingSimilarityEvaluator(
        dev["sentence1"], dev["sentence2"], list(map(float, dev["score"]))
    )
    evaluator(model)

    arguments = SentenceTransformerTrainingArguments(
        output_dir=options.workdir,
        num_train_epochs=options.epochs,
        per_device_train_batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        warmup_steps=0.1,
        weight_decay=0.01,
        adam_epsilon=1e-6,
        optim="adamw_torch_fused",
        batch_sampler="no_duplicates",
        bf16=bf16,
        torch_compile=compiled,
        use_cpu=options.device == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    pairs = Dataset.from_dict(read_columns(options.data))
    SentenceTransformerTrainer(model, arguments, pairs, loss=losses.MultipleNegativesRankingLoss(model)).train()
    model.save(options.workdir, create_model_card=False)
    print(json.dumps({"spearman": 100 * evaluator(model)["spearman_cosine"]}))


if __name__ == "__main__":
    main()
