"""A distilled student's speed, beside that of its teacher in PyTorch, ONNX Runtime and OpenVINO."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lmjax
from benchmarks import serving_peers as peers
from benchmarks.turns import Turn, command, contest
from lmjax.training.precision import fastest_dtype

_TEACHER_TEXTS = 320
"""The teacher is slow, so it answers only this many of the texts, at even steps through them."""


def _turn(answer: Callable[[list[str]], Any], texts: list[str]) -> Turn:
    def turn() -> dict[str, float]:
        answer(texts)
        return {"amount": len(texts)}

    return turn


def _student(name: str, texts: list[str]) -> Turn:
    model = lmjax.load(name)
    return _turn(model.predict if model.description.head else model.embed, texts)


def _teacher(make_encode: Callable[[], peers.Encode], tokenizer_file: Path, texts: list[str]) -> Turn:
    return _turn(peers.embedder(make_encode, tokenizer_file), texts)


def beside_teacher(student: str, teacher: str, texts: list[str]) -> list[dict[str, Any]]:
    """Returns the student's figures, and then the peers' from the fastest.

    The student gives whole answers. The peers run the teacher's encoder alone, without its head or any decoding.
    """
    teacher_texts = texts[:: max(len(texts) // _TEACHER_TEXTS, 1)]
    with tempfile.TemporaryDirectory() as folder:
        export = ["-m", "lmjax", "export", f"--model={teacher}", "--head=false"]
        command(*export, "--format=hf", f"--output={folder}/hf")
        command(*export, "--format=onnx", f"--output={folder}/onnx")
        graph = Path(folder, "onnx/model.onnx")
        usual = peers.usual_peers(f"{folder}/hf", graph, only_fp32=False, has_bf16=fastest_dtype() == "bfloat16")
        sides = {"lmjax": partial(_student, student, texts)}
        for name, make_encode in usual.items():
            sides[name] = partial(_teacher, make_encode, graph.with_name("tokenizer.json"), teacher_texts)
        return contest(sides, turns=3, untimed=1)
