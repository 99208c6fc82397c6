"""Formats the results as tables."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

Record = dict[str, Any]

OURS = "lmjax"
"""The name of lmjax's side in a timed row."""

_ERROR_CHARACTERS = 160


def short(records: list[Record]) -> str:
    """Returns a summary of what passed, what failed, the speeds and the plans."""
    sections = [_machine(records), _counts(records), _failures(records), _speeds(records), _plans(records)]
    return "\n\n".join(filter(None, sections))


def full(records: list[Record]) -> str:
    """Returns the short summary, and then each check's figures and each profile."""
    profiles = [_profile(record) for record in records if "kernels" in record]
    return "\n\n".join(filter(None, [short(records), _checks(records), *profiles])) + "\n"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))


def _figures(record: Record) -> str:
    figures = []
    for name, value in record.items():
        if name not in ("part", "name", "passed", "error", "seconds"):
            figures.append(f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}")
    return ", ".join(figures)


def _machine(records: list[Record]) -> str:
    return "".join(_figures(record) for record in records if record["part"] == "machine")


def _counts(records: list[Record]) -> str:
    totals = Counter(record["part"] for record in records)
    passed = Counter(record["part"] for record in records if record["passed"])
    return "Passed: " + ", ".join(f"{part} {passed[part]}/{total}" for part, total in totals.items())


def _failures(records: list[Record]) -> str:
    return "\n".join(
        f"FAILED {record['part']}: {record['name']}: {' '.join(record['error'].split())[:_ERROR_CHARACTERS]}"
        for record in records
        if not record["passed"]
    )


def _timed(records: list[Record], ours: bool) -> dict[str, Record]:
    """Returns the timed records by their benchmark: lmjax's with `ours`, and otherwise PyTorch's."""
    return {record["part"]: record for record in records if "speed" in record and (record["name"] == OURS) == ours}


def _speeds(records: list[Record]) -> str:
    our_sides = _timed(records, ours=True)
    peers = _timed(records, ours=False)
    rows = []
    for row in our_sides | peers:
        ours = our_sides.get(row)
        peer = peers.get(row)
        ratio = f"{ours['speed'] / peer['speed']:.2f}x" if ours and peer else "-"
        rows.append([row, ratio, _share_of_peak(ours), *_side(ours), *_side(peer), peer["name"] if peer else "-"])
    if not rows:
        return ""
    header = ["row", "ratio", "of peak", "lmjax tokens/s", "GiB", "peer tokens/s", "GiB", "peer"]
    return (
        f"{_table(header, rows)}\n"
        "Targets on an H100 or H200: a ratio of 1.3x, and 35% of the bf16 peak for fast_base.\n"
        "Both compilers tuned kernels while other processes used the GPU. A row that is run alone is spared that."
    )


def _side(record: Record | None) -> list[str]:
    if not record:
        return ["-", "-"]
    return [f"{record['speed']:,.0f}", f"{record['peak_mb'] / 1024:.1f}"]


def _share_of_peak(record: Record | None) -> str:
    if not record or "peak_teraflops" not in record:
        return "-"
    return f"{record['speed'] * record['flops_per_token'] / (record['peak_teraflops'] * 1e12):.1%}"


def _plans(records: list[Record]) -> str:
    our_sides = _timed(records, ours=True)
    rows = []
    for plan in records:
        if plan["part"] != "plan" or not plan["passed"]:
            continue
        traffic = bound = speed = memory = difference = "-"
        if plan["max_tokens_per_second"]:
            traffic = f"{plan['megabytes_per_token']:.2f}"
            bound = f"{plan['max_tokens_per_second']:,.0f}"
        if measured := our_sides.get(plan["name"]):
            speed, memory = _side(measured)
            difference = f"{plan['bytes_per_device'] / (measured['peak_mb'] * 2**20) - 1:+.0%}"
        rows.append(
            [plan["name"], traffic, bound, speed, f"{plan['bytes_per_device'] / 2**30:.1f}", memory, difference]
        )
    if not rows:
        return ""
    header = ["plan", "MB a token", "bound on tokens/s", "measured", "planned GiB", "measured", "difference"]
    return f"{_table(header, rows)}\nTarget on an H100 or H200: planned memory within 15% of the measured peak."


def _checks(records: list[Record]) -> str:
    rows = [
        [f"{record['part']}: {record['name']}", f"{record['seconds']:.0f}", _figures(record)]
        for record in records
        if "seconds" in record and record["part"] not in ("machine", "plan")
    ]
    return _table(["check", "seconds", "figures"], rows)


def _profile(record: Record) -> str:
    rows = [
        [
            f"{kernel['share']:.1%}",
            f"{kernel['milliseconds']:.2f}",
            str(kernel["calls"]),
            kernel["kernel"][:70],
            kernel["source"][-90:],
        ]
        for kernel in record["kernels"]
    ]
    title = f"The longest kernels in a turn of {record['name']}, where all take {record['milliseconds']:.1f} ms:"
    return f"{title}\n{_table(['share', 'ms', 'calls', 'kernel', 'source'], rows)}"
