"""The parts by name, and the jobs that each one stands for."""

from collections.abc import Collection
from typing import Any

from accelerator_parts.schedule import Call, Job, Row, Side
from accelerator_parts.summary import OURS

_PRETRAINING = {
    f"{preset}_{length}": {"preset": preset, "length": length}
    for length in (128, 512)
    for preset in ("fast_base", "bert_base")
}
_ROWS = {name: ("pretraining", keywords) for name, keywords in _PRETRAINING.items()}
_ROWS |= {"finetune": ("finetuning", {}), "embed": ("embedding", {})}

PARTS = ["kernels", "precision", "families", "resume", *_ROWS, "profile", "plan"]

_KERNEL_CASES: dict[str, dict[str, dict[str, Any]]] = {
    "cuda": {
        "packed": {"length": 128, "head_size": 64},
        "causal": {"length": 512, "head_size": 64, "causal": True},
        "windowed": {"length": 512, "head_size": 32, "window": 16},
        "dropout": {"length": 512, "head_size": 64, "dropout": 0.1},
        "wide heads": {"length": 256, "head_size": 128, "dropout": 0.1},
        "all at once": {"length": 96, "head_size": 16, "causal": True, "window": 8, "dropout": 0.1},
    },
    "cpu": {"all at once": {"length": 32, "head_size": 16, "causal": True, "window": 4, "dropout": 0.1}},
}
_PRECISION_PRESETS = {"cuda": ["bert_tiny", "fast_tiny"], "cpu": ["bert_tiny"]}
_FAMILIES = ["bert", "fast", "modernbert", "roberta", "albert", "electra", "ernie", "multilingual", "gpt", "t5", "elmo"]
_FAMILY_PRESETS = [*(f"{family}_tiny" for family in _FAMILIES), "translation_tiny", "cbow", "skipgram"]


def _call(name: str, **keywords: Any) -> Call:
    return Call(f"accelerator_parts.{name}", **keywords)


def checks(parts: Collection[str], device: str) -> list[Job]:
    """Returns the jobs of the named checks, after one that describes the machine."""
    jobs = [Job("resume", "bert_tiny", _call("resume:check", device=device))]
    for name, case in _KERNEL_CASES[device].items():
        jobs.append(Job("kernels", name, _call("kernels:check", device=device, **case)))
    for preset in _PRECISION_PRESETS[device]:
        jobs.append(Job("precision", preset, _call("precision:check", device=device, preset=preset)))
    for preset in _FAMILY_PRESETS:
        jobs.append(Job("families", preset, _call("families:check", device=device, preset=preset)))
    machine = Job("machine", device, _call("machine:describe", device=device))
    return [machine, *(job for job in jobs if job.part in parts)]


def plans(parts: Collection[str], device: str) -> list[Job]:
    """Returns a job that runs `lmjax plan` for each pretraining benchmark, if the part "plan" is named."""
    if "plan" not in parts:
        return []
    names = [name for name in _row_names(parts) if name in _PRETRAINING]
    return [Job("plan", name, _call("plans:predict", device=device, **_PRETRAINING[name])) for name in names]


def rows(parts: Collection[str], device: str) -> list[Row]:
    """Returns the benchmarks to time. One that is needed only for "profile" or "plan" has no PyTorch side."""
    benchmarks = []
    for name in _row_names(parts):
        function, keywords = _ROWS[name]
        ours = Side(
            name,
            OURS,
            _call(f"lmjax_sides:{function}", device=device, **keywords),
            prepare=_call("lmjax_sides:warm_up"),
            measure=_call("lmjax_sides:timed_on_chip"),
            profile=_call("profiles:longest_kernels") if "profile" in parts else None,
        )
        row = Row(ours)
        if name in parts:
            compiled = _call(f"torch_sides:{function}", device=device, compiled=True, **keywords)
            eager = _call(f"torch_sides:{function}", device=device, compiled=False, **keywords)
            row.peer = Side(name, "PyTorch, compiled", compiled, prepare=_call("torch_sides:warm_up"))
            row.spare = Side(name, "PyTorch, eager", eager)
        benchmarks.append(row)
    return benchmarks


def _row_names(parts: Collection[str]) -> list[str]:
    """Returns the named benchmarks. If "profile" or "plan" is named without one, they take all of pretraining."""
    names = set(_ROWS) & set(parts)
    if ("profile" in parts and not names) or ("plan" in parts and names.isdisjoint(_PRETRAINING)):
        names |= set(_PRETRAINING)
    return [name for name in _ROWS if name in names]
