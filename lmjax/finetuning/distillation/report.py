"""Tells the user what a run has found: a table of the candidates, a plot of score against speed, and any caveats."""

import logging
from pathlib import Path
from typing import Any

from lmjax.display.console import log_table
from lmjax.finetuning.distillation.scoring import AGREEMENT
from lmjax.finetuning.distillation.shape_search import shortfall
from lmjax.io.storage import atomic_write

logger = logging.getLogger(__name__)

PLOT_FILE = "score_and_speed.png"
_FEW_EXAMPLES = 200
_MAX_LINEAR_SPEEDUP = 5


def draw_candidates(folder: Path, result: dict[str, Any]) -> None:
    """Plots the scores by which the student was chosen against the speed-ups."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    teacher_score = result["teacher_choosing_score"]
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    limit_label = f"the teacher's score less {result['max_loss']:g}"
    axes.axhline(teacher_score - result["max_loss"], linestyle="--", color="grey", label=limit_label)
    axes.plot(1, teacher_score, "s", color="black", label="teacher")
    for candidate in sorted(result["candidates"], key=lambda candidate: candidate["speedup"]):
        label = f"{candidate['name']}: {candidate['speedup']:.1f}x, {candidate['score']:.1f}"
        style: dict[str, Any] = {"marker": "o", "markersize": 7}
        if candidate["name"] == result["student"]:
            label += " (chosen)"
            style = {"marker": "*", "markersize": 15}
        axes.plot(candidate["speedup"], candidate["score"], linestyle="", label=label, **style)
    axes.set(xlabel="speed, as a multiple of the teacher's", ylabel=_choosing_score_name(result))
    if max(candidate["speedup"] for candidate in result["candidates"]) > _MAX_LINEAR_SPEEDUP:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}x"))
    axes.margins(0.08)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, fontsize=9, frameon=False)
    with atomic_write(folder / PLOT_FILE) as draft:
        figure.savefig(draft, dpi=120)


def log_result(result: dict[str, Any]) -> None:
    """Logs the candidates and the choice, and warns where the student may disappoint."""
    name = result["score_name"]
    rows = [["teacher", 1.0, result["teacher_choosing_score"]]]
    rows += [[candidate["name"], candidate["speedup"], candidate["score"]] for candidate in result["candidates"]]
    log_table(["model", "speed-up", _choosing_score_name(result)], rows)
    logger.info(
        f"The student ({result['student']}) is {result['speedup']:.1f} times as fast as the teacher. On the"
        f" {result['examples']:,} held-out examples that did not choose it, its {name} is {result['student_score']:.1f}"
        f" and the teacher's {result['teacher_score']:.1f}."
    )
    if not result["good_enough"]:
        warning = (
            f"No student is both faster than the teacher and within `max_loss={result['max_loss']:g}` of it, so the"
            " nearest is saved. Give more `data` or `train.minutes`, a smaller pretrained model as `student`, or a"
            " higher `max_loss`."
        )
        if name == AGREEMENT:
            warning += " With labelled `eval_data`, a student loses no points where it corrects the teacher."
        logger.warning(warning)
    elif shortfall(result["student_score"], result["teacher_score"], result["max_loss"]) > 0:
        logger.warning(
            f"The student was within `max_loss={result['max_loss']:g}` on the examples that chose it, and loses"
            f" {result['teacher_score'] - result['student_score']:.1f} on the others. More held-out examples would"
            " make the choice surer."
        )
    if result["examples"] < _FEW_EXAMPLES:
        logger.warning(f"Each score rests on about {result['examples']} examples, so it may be off by several points.")


def _choosing_score_name(result: dict[str, Any]) -> str:
    return f"{result['score_name']} on the half that chooses"
