"""Mean vectors of texts of mixed length from BERT-base, against PyTorch and ONNX Runtime. Tokenizing is timed too."""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lmjax
from benchmarks.settings import Torch, start_jax, torch_settings
from benchmarks.turns import Turn, contest
from lmjax.data.corpus.documents import read_documents
from lmjax.data.files import find_files

MODEL = "google-bert/bert-base-uncased"
_BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}


def ours(texts: list[str], device: str) -> Turn:
    dtype = start_jax(device)
    model = lmjax.load(MODEL, dtype)
    return lambda: {"amount": len(model.embed(texts, "mean"))}


def _sorted_batches(texts: list[str], device: str, last_layer: Callable[[dict[str, np.ndarray]], Any]) -> Turn:
    """From the longest, with as many texts as make up a number of tokens. That wastes less than a fixed count."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def turn() -> dict[str, float]:
        waiting, vectors = sorted(tokenizer(texts, truncation=True)["input_ids"], key=len, reverse=True), []
        while waiting:
            count = _BATCH_TOKENS[device] // len(waiting[0])
            batch, waiting = tokenizer.pad({"input_ids": waiting[:count]}, return_tensors="np"), waiting[count:]
            mask = batch["attention_mask"][..., None]
            vectors += list((last_layer(dict(batch)) * mask.astype(np.float32)).sum(1) / mask.sum(1))
        return {"amount": len(vectors)}

    return turn


def in_torch(texts: list[str], how: Torch) -> Turn:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16 if how.bf16 else torch.float32)
    forward = how.forward(model.to(how.device).eval(), dynamic=True)

    @torch.inference_mode()
    def last_layer(batch: dict[str, np.ndarray]) -> np.ndarray:
        return forward(**{x: torch.from_numpy(y).to(how.device) for x, y in batch.items()})[0].float().cpu().numpy()

    return _sorted_batches(texts, how.device, last_layer)


def in_onnx(texts: list[str]) -> Turn:
    """With its optimizer's fusions for BERT. It has no bf16 on x86."""
    import onnxruntime
    import torch
    import transformers
    from onnxruntime.transformers.optimizer import optimize_model

    class LastLayer(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = transformers.AutoModel.from_pretrained(MODEL, attn_implementation="eager")

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return self.bert(input_ids=ids, attention_mask=(1.0 - mask[:, None, None].float()) * -1e4)[0]

    names, example = ["input_ids", "attention_mask"], torch.ones(2, 8, dtype=torch.long)
    with tempfile.TemporaryDirectory() as folder:
        path, axes = f"{folder}/bert.onnx", {name: {0: "row", 1: "token"} for name in names}
        torch.onnx.export(
            LastLayer().eval(), (example, example), path, input_names=names, dynamic_axes=axes, dynamo=False
        )
        optimize_model(path, "bert", 12, 768).save_model_to_file(path)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, settings)
    return _sorted_batches(texts, "cpu", lambda batch: session.run(None, {name: batch[name] for name in names})[0])


def embedding(options: argparse.Namespace) -> list[dict[str, Any]]:
    """Every twentieth paragraph of some articles, titles among them."""
    paragraphs = (text for _, text in read_documents(find_files(str(Path(options.data, "wikipedia")), "data")))
    texts = list(itertools.islice(paragraphs, 0, 20 * (60 if options.device == "cpu" else 4000), 20))
    sides = {f"PyTorch, {how}": partial(in_torch, texts, how) for how in torch_settings(options)}
    sides |= {"ONNX Runtime, fp32": partial(in_onnx, texts)} if options.device == "cpu" else {}
    return contest({"lmjax": partial(ours, texts, options.device), **sides}, options.turns)
