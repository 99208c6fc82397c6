"""PyTorch's side of each benchmark. Each function sets the work up, and returns a function that does it once.

Batches wait in pinned memory, and the host waits for the device only at the end of a turn.
"""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
from benchmarks import torch_encoder
from benchmarks.settings import Torch
from benchmarks.steps import RATE_SHARE, count_tokens, random_batches
from benchmarks.torch_encoder import IGNORED
from benchmarks.torch_muon import BatchedMuon
from benchmarks.turns import Turn

import lmjax
from accelerator_parts import text
from accelerator_parts.sizes import SIZES, pretraining_config, sized_preset
from lmjax.data.batching.packing import pack

Arrays = dict[str, np.ndarray]

_FINETUNING_ROW = 128
_TEXTS_IN_ROW = 6
_TOKENIZED_AT_ONCE = 4096
_EMBEDDING_TOKENS = 16_384


def pretraining(device: str, compiled: bool, preset: str, length: int) -> Turn:
    """Takes training steps on lmjax's own batches."""
    settings = _torch_settings(device, compiled)
    config = pretraining_config(preset, length, device)
    _, batches = random_batches(config, "float32", SIZES[device].steps)
    model = torch_encoder.Pretraining(config).to(device)
    forward = _compile(model, settings, dynamic=False)
    return _steps(model, forward, config.train, list(map(pretraining_arrays, batches)), count_tokens(batches), settings)


def finetuning(device: str, compiled: bool) -> Turn:
    """Texts are packed into one static shape. The step is small, so it is launched as a CUDA graph."""
    settings = _torch_settings(device, compiled)
    config = sized_preset("bert_base", device)
    texts, labels = zip(*text.labelled_texts(config.tokenizer.vocab_size, device), strict=True)
    ids = [encoding.ids for encoding in _tokenizer(config.tokenizer.vocab_size).encode_batch_fast(list(texts))]
    size = text.FINETUNING_BATCH
    batches = [_packed(ids[start : start + size], labels[start : start + size]) for start in range(0, len(ids), size)]
    model = torch_encoder.FineTuning(config.model, config.tokenizer.vocab_size).to(device)
    forward = _compile(model, settings, dynamic=False, mode="reduce-overhead")
    train = lmjax.TrainConfig(learning_rate=text.FINETUNING_RATE)
    return _steps(model, forward, train, batches, sum(map(len, ids)), settings)


def embedding(device: str, compiled: bool) -> Turn:
    """A thread tokenizes ahead of the device. Batches hold texts of like length, and are pooled on the device."""
    settings = _torch_settings(device, compiled)
    config = sized_preset("bert_base", device)
    tokenizer = _tokenizer(config.tokenizer.vocab_size)
    texts = text.paragraphs(config.tokenizer.vocab_size, device)
    chunks = [texts[start : start + _TOKENIZED_AT_ONCE] for start in range(0, len(texts), _TOKENIZED_AT_ONCE)]
    model = torch_encoder.MeanVectors(config.model, config.tokenizer.vocab_size)
    forward = _compile(model.to(device, getattr(torch, SIZES[device].dtype)).eval(), settings, dynamic=True)

    @torch.no_grad()
    def turn() -> dict[str, Any]:
        vectors = []
        tokens = 0
        with ThreadPoolExecutor(1) as thread:
            for encodings in thread.map(tokenizer.encode_batch_fast, chunks):
                tokens += sum(map(len, encodings))
                for ids in _padded_batches(encodings):
                    vectors.append(forward(_pinned(ids, device).to(device, non_blocking=True)))
        if not torch.cat(vectors).cpu().isfinite().all():
            raise FloatingPointError("Some vectors are not finite.")
        return {"amount": tokens}

    return turn


def warm_up(turn: Turn) -> None:
    """Compiles by taking a turn, and then leaves the activations' memory to the other processes."""
    turn()
    torch.cuda.empty_cache()


def pretraining_arrays(batch: Any) -> Arrays:
    """Returns one of lmjax's batches as `torch_encoder.Pretraining` takes it."""
    inputs = batch["inputs"]
    arrays = {"ids": inputs.ids, "positions": inputs.positions, "token_types": inputs.token_types}
    arrays["columns"] = batch["columns"]
    arrays["labels"] = np.where(batch["weights"] > 0, batch["targets"], IGNORED)
    if "pair_columns" in batch:
        arrays["pair_columns"] = batch["pair_columns"]
        arrays["pair_labels"] = np.where(batch["pair_weights"] > 0, batch["pair_targets"], IGNORED)
    return arrays


def _torch_settings(device: str, compiled: bool) -> Torch:
    return Torch(device, bf16=SIZES[device].dtype == "bfloat16", compiled=compiled)


def _compile(model: torch.nn.Module, settings: Torch, dynamic: bool, mode: str | None = None) -> Any:
    if settings.device == "cpu":  # the graph is captured, but no code is generated for it
        return settings.forward(model, fullgraph=True, dynamic=dynamic, backend="eager")
    return settings.forward(model, fullgraph=True, dynamic=dynamic, mode=mode)


def _pinned(array: np.ndarray, device: str) -> torch.Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array, np.int64))
    return tensor.pin_memory() if device == "cuda" else tensor


def _steps(
    model: torch.nn.Module, forward: Any, train: Any, batches: list[Arrays], tokens: int, settings: Torch
) -> Turn:
    optimizers = _optimizers(model, train)
    params = list(model.parameters())
    waiting = [{name: _pinned(array, settings.device) for name, array in batch.items()} for batch in batches]

    def turn() -> dict[str, Any]:
        for batch in waiting:
            torch.compiler.cudagraph_mark_step_begin()
            with settings.autocast():
                loss = forward({name: tensor.to(settings.device, non_blocking=True) for name, tensor in batch.items()})
            loss.backward()
            torch.nn.utils.clip_grad_norm_(params, train.clip_norm, foreach=True)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        settings.wait()
        if not params[0].isfinite().all():
            raise FloatingPointError("The steps diverged.")
        return {"amount": tokens}

    return turn


def _optimizers(model: torch.nn.Module, train: Any) -> list[torch.optim.Optimizer]:
    """As in lmjax, Muon takes only the blocks' matrices, and biases and norms do not decay."""
    offsets, tables, matrices = ([param for param in model.parameters() if param.ndim == axes] for axes in (1, 2, 3))
    optimizers: list[torch.optim.Optimizer] = []
    if train.optimizer == "muon":
        optimizers.append(BatchedMuon(matrices, train.muon_learning_rate * RATE_SHARE, train.weight_decay))
    else:
        tables += matrices
    groups = [{"params": tables, "weight_decay": train.weight_decay}, {"params": offsets, "weight_decay": 0.0}]
    optimizers.append(torch.optim.AdamW(groups, train.learning_rate * RATE_SHARE, eps=1e-6, fused=True))
    return optimizers


def _tokenizer(vocab_size: int) -> tokenizers.Tokenizer:
    with tempfile.TemporaryDirectory() as folder:
        bert = tokenizers.BertWordPieceTokenizer.from_file(str(text.write_vocabulary(Path(folder), vocab_size)))
    return tokenizers.Tokenizer.from_str(bert.to_str())


def _packed(texts: list[list[int]], labels: tuple[int, ...]) -> Arrays:
    rows = pack(list(map(len, texts)), _FINETUNING_ROW, _TEXTS_IN_ROW)
    batch = {name: np.zeros((len(rows), _FINETUNING_ROW), int) for name in ("ids", "segments", "positions")}
    batch["columns"] = np.zeros((len(rows), _TEXTS_IN_ROW), int)
    batch["labels"] = np.full((len(rows), _TEXTS_IN_ROW), IGNORED)
    for row, indices in enumerate(rows):
        start = 0
        for slot, index in enumerate(indices):
            end = start + len(texts[index])
            batch["ids"][row, start:end] = texts[index]
            batch["segments"][row, start:end] = slot + 1
            batch["positions"][row, start:end] = np.arange(end - start)
            batch["columns"][row, slot] = start
            batch["labels"][row, slot] = labels[index]
            start = end
    return batch


def _padded_batches(encodings: list[tokenizers.Encoding]) -> Iterator[np.ndarray]:
    """Yields batches from the longest text on, in rows of a multiple of 8 tokens, as SDPA's kernels want of a mask."""
    waiting = sorted(encodings, key=len, reverse=True)
    while waiting:
        length = len(waiting[0]) + -len(waiting[0]) % 8
        count = _EMBEDDING_TOKENS // length
        if len(waiting) == count + 1:  # a last batch of one row would be compiled anew
            count += 1
        ids = np.zeros((min(count, len(waiting)), length), np.int64)
        for row, encoding in zip(ids, waiting, strict=False):
            row[: len(encoding)] = encoding.ids
        yield ids
        waiting = waiting[count:]
