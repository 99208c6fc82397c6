"""all-MiniLM-L6-v2 in PyTorch, ONNX Runtime and OpenVINO. Each peer is a function from texts to their unit vectors."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from lmjax.interop.hf.hub import download
from lmjax.io.workers import core_count

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PLAIN_EXPORT = "Xenova/all-MiniLM-L6-v2"
"""The same weights, as optimum exports them."""

Encode = Callable[[dict[str, np.ndarray]], np.ndarray]
"""Gives the last hidden states of a padded batch."""
Embed = Callable[[list[str]], np.ndarray]

_MAX_LENGTH = 256
_USUAL_BATCH = 32


def write_graphs(folder: Path) -> None:
    """Writes plain.onnx and fused.onnx, and each as `quantize_dynamic` leaves it, in plain-int8.onnx and so on."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    plain = download(PLAIN_EXPORT, ["onnx/model.onnx"]) / "onnx/model.onnx"
    (folder / "plain.onnx").write_bytes(plain.read_bytes())
    fused = optimize_model(str(folder / "plain.onnx"), "bert", num_heads=12, hidden_size=384)
    if not fused.get_fused_operator_statistics()["Attention"]:
        raise RuntimeError("ONNX Runtime's optimizer did not fuse the attention, so the peer is not at its best.")
    fused.save_model_to_file(str(folder / "fused.onnx"))
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # The fused operators' types cannot be inferred.
    for name in ("plain", "fused"):
        quantize_dynamic(folder / f"{name}.onnx", folder / f"{name}-int8.onnx", extra_options=options)


def in_torch(bf16: bool) -> Encode:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(MINILM, dtype=torch.bfloat16 if bf16 else torch.float32).eval()

    @torch.inference_mode()
    def encode(batch: dict[str, np.ndarray]) -> np.ndarray:
        return model(**{name: torch.from_numpy(array) for name, array in batch.items()})[0].float().numpy()

    return encode


def in_onnx_runtime(graph: Path) -> Encode:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    session = onnxruntime.InferenceSession(graph, options)
    return lambda batch: session.run(None, batch)[0]


def in_openvino(graph: Path, fp32: bool) -> Encode:
    """Unless it is held to fp32, OpenVINO chooses bf16 on a CPU that has it."""
    import openvino

    options: dict[str, Any] = {"INFERENCE_NUM_THREADS": core_count(), "ENABLE_HYPER_THREADING": True}
    if fp32:
        options["INFERENCE_PRECISION_HINT"] = "f32"
    model = openvino.Core().compile_model(graph, "CPU", options)
    return lambda batch: model(batch)[0]


def embedder(encode: Encode, batch_tokens: int | None = None) -> Embed:
    """Batches 32 texts that are sorted by characters, as sentence-transformers does.

    With `batch_tokens`, the texts are sorted by tokens, and a batch has at most that many.
    """
    tokenizer = tokenizers.Tokenizer.from_file(str(download(MINILM, ["tokenizer.json"]) / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_LENGTH)

    def embed(texts: list[str]) -> np.ndarray:
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        vectors = np.empty((len(texts), 384), np.float32)
        for indices in _batches(texts, ids, batch_tokens):
            padded = np.zeros((len(indices), max(len(ids[index]) for index in indices)), np.int64)
            for row, index in enumerate(indices):
                padded[row, : len(ids[index])] = ids[index]
            mask = (padded > 0).astype(np.int64)
            states = encode({"input_ids": padded, "attention_mask": mask, "token_type_ids": np.zeros_like(padded)})
            vectors[indices] = (mask[:, None].astype(np.float32) @ states)[:, 0]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def _batches(texts: list[str], ids: list[list[int]], batch_tokens: int | None) -> Iterator[list[int]]:
    sizes = list(map(len, ids if batch_tokens else texts))
    waiting = sorted(range(len(texts)), key=lambda index: -sizes[index])
    while waiting:
        count = _USUAL_BATCH
        if batch_tokens:
            count = max(batch_tokens // sizes[waiting[0]], 1)
        yield waiting[:count]
        waiting = waiting[count:]
