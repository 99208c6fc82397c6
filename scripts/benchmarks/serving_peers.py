"""An encoder in PyTorch, ONNX Runtime and OpenVINO. Each peer is a function from texts to their unit vectors."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from lmjax.io.workers import core_count

Encode = Callable[[dict[str, np.ndarray]], np.ndarray]
"""Gives the last hidden states of a padded batch."""
Embed = Callable[[list[str]], np.ndarray]

_MAX_LENGTH = 256
_USUAL_BATCH = 32


def quantize(graph: Path) -> Path:
    """Writes the graph as `quantize_dynamic` leaves it, and returns that file."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    quantized = graph.with_stem(f"{graph.stem}-int8")
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # Fused operators' types cannot be inferred.
    quantize_dynamic(graph, quantized, extra_options=options)
    return quantized


def fuse(graph: Path) -> Path:
    """Writes a BERT's graph with ONNX Runtime's transformer fusions, and returns that file."""
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(graph), "bert")
    if not model.get_fused_operator_statistics()["Attention"]:
        raise RuntimeError("ONNX Runtime's optimizer did not fuse the attention, so the peer is not at its best.")
    fused = graph.with_stem("fused")
    model.save_model_to_file(str(fused))
    return fused


def usual_peers(model: str, graph: Path, only_fp32: bool, has_bf16: bool) -> dict[str, Callable[[], Encode]]:
    """Returns the ways in which a model is usually deployed, by name. `graph` is its plain export."""
    peers: dict[str, Callable[[], Encode]] = {
        "PyTorch, fp32": partial(in_torch, model, bf16=False),
        "ONNX Runtime, fp32": partial(in_onnx_runtime, graph),
        "OpenVINO, fp32": partial(in_openvino, graph, fp32=True),
    }
    if only_fp32:
        return peers
    quantized = quantize(graph)
    peers["ONNX Runtime, int8"] = partial(in_onnx_runtime, quantized)
    peers["OpenVINO, int8"] = partial(in_openvino, quantized, fp32=False)
    if has_bf16:
        peers["PyTorch, bf16"] = partial(in_torch, model, bf16=True)
        peers["OpenVINO, bf16"] = partial(in_openvino, graph, fp32=False)
    return peers


def in_torch(name: str, bf16: bool) -> Encode:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16 if bf16 else torch.float32).eval()

    @torch.inference_mode()
    def encode(batch: dict[str, np.ndarray]) -> np.ndarray:
        return model(**{key: torch.from_numpy(array) for key, array in batch.items()})[0].float().numpy()

    return encode


def in_onnx_runtime(graph: Path) -> Encode:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    session = onnxruntime.InferenceSession(graph, options)
    names = [value.name for value in session.get_inputs()]
    return lambda batch: session.run(["last_hidden_state"], {name: batch[name] for name in names})[0]


def in_openvino(graph: Path, fp32: bool) -> Encode:
    """Unless it is held to fp32, OpenVINO chooses bf16 on a CPU that has it."""
    import openvino

    options: dict[str, Any] = {"INFERENCE_NUM_THREADS": core_count(), "ENABLE_HYPER_THREADING": True}
    if fp32:
        options["INFERENCE_PRECISION_HINT"] = "f32"
    model = openvino.Core().compile_model(graph, "CPU", options)
    names = [value.any_name for value in model.inputs]
    return lambda batch: model({name: batch[name] for name in names})[0]


def embedder(make_encode: Callable[[], Encode], tokenizer_file: Path, batch_tokens: int | None = None) -> Embed:
    """Batches 32 texts that are sorted by characters, as sentence-transformers does.

    With `batch_tokens`, the texts are sorted by tokens, and a batch has at most that many.
    """
    encode = make_encode()
    tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_LENGTH)

    def embed(texts: list[str]) -> np.ndarray:
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order = []
        sums = []
        for indices in _batches(texts, ids, batch_tokens):
            padded = np.zeros((len(indices), max(len(ids[index]) for index in indices)), np.int64)
            mask = np.zeros_like(padded)
            for row, index in enumerate(indices):
                padded[row, : len(ids[index])] = ids[index]
                mask[row, : len(ids[index])] = 1
            states = encode({"input_ids": padded, "attention_mask": mask, "token_type_ids": np.zeros_like(padded)})
            order += indices
            sums.append((mask[:, None].astype(np.float32) @ states)[:, 0])
        vectors = np.concatenate(sums)[np.argsort(order)]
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
