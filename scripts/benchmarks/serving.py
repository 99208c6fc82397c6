"""Embedding with all-MiniLM-L6-v2 as a deployed model does: in bulk, one text at a time, and in a new process."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

import lmjax
from benchmarks import serving_peers as peers
from benchmarks.commands import MINILM
from benchmarks.serving_peers import Embed
from benchmarks.settings import start_jax, torch_settings
from benchmarks.turns import Turn, command, contest
from lmjax.data.files import find_files
from lmjax.data.tables.reader import read_table
from lmjax.interop.hf.hub import download

Work = Literal["short", "long", "one"]
"""Banking77's queries in bulk, SciFact's abstracts in bulk, or the queries one at a time."""

_PLAIN_EXPORT = "Xenova/all-MiniLM-L6-v2"
"""MiniLM's weights, as optimum exports them."""
_TUNED_BATCH_TOKENS = (256, 1024)
_FIRST_ANSWER = """
import re, sys, lmjax
lmjax.load(sys.argv[1]).embed(["My new card has not come yet."])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def _texts(work: Work, data: Path) -> list[str]:
    if work == "long":
        (file,) = find_files(f"{data}/scifact/corpus*", "data")
        return [" ".join(row.cells) for row in read_table(file, ["title", "text"])][:96]
    (file,) = find_files(f"{data}/banking77/dev*", "data")
    queries = [row.cells[0] for row in read_table(file, ["text"])]
    return queries[::5] if work == "one" else queries


def _turn(make: Callable[[], Embed], work: Work, texts: list[str], reference: np.ndarray) -> Turn:
    """Each turn also gives the mean cosine of its vectors with those in fp32, which costs it under a millisecond."""
    embed = make()

    def turn() -> dict[str, float]:
        vectors = np.concatenate([embed([text]) for text in texts]) if work == "one" else embed(texts)
        return {"amount": len(texts), "cosine": float((vectors * reference).sum(axis=1).mean())}

    return turn


def _peer(make_encode: Callable[[], peers.Encode], batch_tokens: int | None = None) -> Embed:
    tokenizer_file = download(MINILM, ["tokenizer.json"]) / "tokenizer.json"
    return peers.embedder(make_encode, tokenizer_file, batch_tokens)


def _from_onnx(folder: Path) -> Embed:
    return lmjax.load(folder).embed


def _under_jax() -> Embed:
    start_jax("cpu")
    return lmjax.load(MINILM, "float32").embed


def _export(folder: Path) -> Path:
    command("-m", "lmjax", "export", f"--model={MINILM}", "--format=onnx", "--int8", f"--output={folder / 'lmjax'}")
    return folder / "lmjax"


def _peer_sides(
    graph: Path, work: Work, only_fp32: bool, options: argparse.Namespace
) -> dict[str, Callable[[], Embed]]:
    """Returns the peers as they are usually deployed, and those that are tuned, which say so in their names."""
    has_bf16 = any(how.bf16 for how in torch_settings(options))
    usual = peers.usual_peers(MINILM, graph, only_fp32, has_bf16)
    precision = "fp32"
    fused = peers.fuse(graph)
    if not only_fp32:
        precision = "int8"
        fused = peers.quantize(fused)
    sides: dict[str, Callable[[], Embed]] = {name: partial(_peer, make) for name, make in usual.items()}
    for tokens in _TUNED_BATCH_TOKENS[: 1 if work == "one" else None]:
        name = f"ONNX Runtime, {precision}, tuned" + f" ({tokens} tokens a batch)" * (work != "one")
        sides[name] = partial(_peer, partial(peers.in_onnx_runtime, fused), tokens)
    return sides


def serving(backend: Literal["onnx", "jax"], work: Work, options: argparse.Namespace) -> list[dict[str, Any]]:
    """In bulk, JAX meets only the peers in fp32. One text at a time, it meets them all."""
    texts = _texts(work, options.data)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        graph = folder / "plain.onnx"
        shutil.copy(download(_PLAIN_EXPORT, ["onnx/model.onnx"]) / "onnx/model.onnx", graph)
        reference = _peer(partial(peers.in_onnx_runtime, graph), 256)(texts)
        ours = partial(_from_onnx, _export(folder)) if backend == "onnx" else _under_jax
        only_fp32 = backend == "jax" and work != "one"
        sides = {"lmjax": ours, **_peer_sides(graph, work, only_fp32, options)}
        turns = {side: partial(_turn, make, work, texts, reference) for side, make in sides.items()}
        return contest(turns, options.turns)


def _first_answerer(folder: Path) -> Turn:
    """The process reports its own peak memory, since the kernel would count that of its parent too."""

    def turn() -> dict[str, float]:
        kilobytes, figures = command("-c", _FIRST_ANSWER, folder)
        return figures | {"amount": 1, "peak_mb": int(kilobytes) / 2**10}

    return turn


def first_answer(options: argparse.Namespace) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        return contest({"lmjax": partial(_first_answerer, _export(Path(folder)))}, options.turns, untimed=1)
