from types import SimpleNamespace

import pytest

import lmjax
from lmjax.display import progress_bar
from lmjax.display.console import console
from lmjax.training.progress import Progress
from lmjax.training.reporting import Reporter


@pytest.mark.parametrize("in_notebook", [True, False])
def test_only_a_notebook_gets_a_line_that_is_rewritten(in_notebook, finetuned, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(console, "is_jupyter", in_notebook)
    monkeypatch.setattr(progress_bar, "_SECONDS_BEFORE_COUNTING", 0)
    reporter = Reporter(tmp_path, step=0)
    reporter.show_status(Progress(step=5, tokens=100, seconds=1.0), total_steps=10, loss=0.5)
    model = lmjax.load(finetuned)
    model.predict(["The goat."] * 3)
    reporter.close()
    model.predict(["The goat."] * 3)

    shown_lines = [line.rpartition("\r")[2] for line in capsys.readouterr().err.split("\n") if line]
    if not in_notebook:
        assert shown_lines == []
        return
    training, predicting = shown_lines
    assert training.startswith("━" * 10 + "·" * 10 + " step 5/10  loss 0.500")
    assert predicting.startswith("3 texts done")


@pytest.mark.parametrize("command", ["predict", "predict --output=out.csv", "embed", "evaluate"])
def test_a_command_shows_a_bar_in_a_terminal_and_keeps_it_out_of_the_answers(
    cli, finetuned, table, monkeypatch, command
):
    monkeypatch.setattr(console, "_force_terminal", True)
    monkeypatch.setattr(console, "is_interactive", True)
    monkeypatch.setitem(console._environ, "TERM", "xterm")
    monkeypatch.setattr(progress_bar, "_SECONDS_BEFORE_COUNTING", 0)
    counts_at_once = SimpleNamespace(Thread=lambda target, args, **_: SimpleNamespace(start=lambda: target(*args)))
    monkeypatch.setattr(progress_bar, "threading", counts_at_once)
    flag = "data" if command == "evaluate" else "input"
    status, records, shown = cli(f"{command} --model={finetuned} --{flag}={table} --text=body")
    assert status == 0 and len(records) == (200 if command == "predict" else 1)
    assert "100%" in shown and "200 texts done" in shown
