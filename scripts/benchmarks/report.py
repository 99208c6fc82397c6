"""The benchmark's table and chart, in docs/speed.md."""

import re
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[2] / "docs"
_NUMBER = r"\d+\.\d+(?=x )"


def _cell(side: dict[str, Any], unit: str) -> str:
    """Such as "6,640 (6,500 to 6,700) tokens/s; 12 s to compile; 1.5 GB"."""
    speeds = [side["speed"], *side["range"]]
    values = [1 / speeds[0], 1 / speeds[2], 1 / speeds[1]] if unit == "s" else speeds
    median, low, high = (f"{float(f'{x:.3g}'):,.{0 if x >= 100 else 1 if x >= 10 else 2}f}" for x in values)
    parts = [f"{median} {unit}" + (f" ({low} to {high})" if side["turns"] > 1 else " (one turn)")]
    parts += [f"score {side['score']:.1f}"] if "score" in side else []
    parts += [f"cosine {side['cosine']:.3f}"] if side.get("cosine", 1) < 0.9995 else []
    parts += [f"{side['compile_seconds']:.0f} s to compile"] if side["compile_seconds"] >= 1 else []
    if "matmul_rate" in side:
        parts.append(f"{side['speed'] * side['flops_per_token'] / side['matmul_rate']:.0%} of the matmul rate")
    return "; ".join([*parts, f"{side['peak_mb'] / 1024:.2g} GB"] if side["peak_mb"] else parts)


def line(name: str, title: str, unit: str, sides: list[dict[str, Any]]) -> str:
    ours, *peers = sides
    ratio = f"{ours['speed'] / peers[0]['speed']:.2f}x" if peers else ""
    peer = f"{peers[0]['name']}: {_cell(peers[0], unit)}" if peers else ""
    usual = [side for side in peers if "tuned" not in side["name"]]
    if usual and usual[0] is not peers[0]:
        ratio += f" ({ours['speed'] / usual[0]['speed']:.2f}x untuned)"
        peer += f". Untuned, {usual[0]['name']}: {_cell(usual[0], unit)}"
    return f"| `{name}` | {title} | {ratio} | {_cell(ours, unit)} | {peer} |"


def write(lines: dict[str, str], order: list[str]) -> None:
    """Replaces those rows, and draws all that have a ratio."""
    from matplotlib.figure import Figure

    head, table, tail = re.split(r"(?<=\|---\|\n)((?:\|.*\n)*)", (DOCS / "speed.md").read_text(), maxsplit=1)
    rows = {row.split("`")[1]: row for row in table.splitlines()} | lines
    ordered = [rows[name] for name in order if name in rows]
    (DOCS / "speed.md").write_text(head + "".join(f"{row}\n" for row in ordered) + tail)

    ratios = {row.split("|")[2].strip(): float(found[0]) for row in ordered if (found := re.search(_NUMBER, row))}
    figure = Figure(figsize=(7, 1 + 0.32 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), list(ratios.values()))
    axes.bar_label(bars, fmt="%.2fx", padding=3, bbox={"facecolor": "white", "edgecolor": "none", "pad": 1})
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xlabel="lmjax's speed over that of the fastest peer tried", xlim=(0, 1.12 * max(ratios.values(), default=1))
    )
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=110)
