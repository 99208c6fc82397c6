"""Runs every lmjax command and Python block in the manual. A new page or block needs no entry here.

If an example names a new file or hub model, add a stand-in for it to stand_in_data.py or stand_in_models.py.
"""

import ast
import json
from pathlib import Path

import openpyxl
import pytest

import lmjax
from tests.docs.pages import PAGES, read_examples
from tests.promises.interface import assert_has_pinned_keys
from tests.support import TOPICS

pytestmark = pytest.mark.slow

STUDENT = "docs/tutorials/student.md"
ENGINEER = "docs/tutorials/engineer.md"
RESEARCHER = "docs/tutorials/researcher.md"
OTHER_PAGES = [page for page in PAGES if page not in (STUDENT, ENGINEER, RESEARCHER) and read_examples(page)]


@pytest.mark.parametrize("page", OTHER_PAGES)
def test_the_examples_run_and_print_the_keys_that_the_page_shows(follow, page):
    follow(page)


def test_the_student_compares_four_encoders_and_looks_inside(follow):
    *outputs, printed = follow(STUDENT)
    data, words, neighbors, cove, elmo, bert, *classifiers, probe = map(json.loads, outputs)

    assert [result["examples"] for result in classifiers] == [36] * 5
    assert "<html" in Path("attention.html").read_text()
    (tokens,) = lmjax.load("runs/bert").tokenizer.encode(["The river bank."])
    assert printed.endswith(f"(2, {len(tokens.ids) + 2}, 16)\n")

    assert_has_pinned_keys("demo --data_only", data)
    assert_has_pinned_keys("neighbors", neighbors)
    assert_has_pinned_keys("probe", probe)
    for result in (words, cove, elmo, bert):
        assert_has_pinned_keys("pretrain", result)
    for result in classifiers:
        assert_has_pinned_keys("finetune", result)


def test_the_engineer_routes_a_spreadsheet_and_gets_the_same_scores_from_the_export(follow):
    _, _, audited, trained, predicted, exported, printed = follow(ENGINEER)

    assert json.loads(audited)["examples"] == json.loads(trained)["train_examples"] == 96 - 20
    header, *routed = openpyxl.load_workbook("routed.xlsx").active.values
    assert header[:5] == ("Id", "Body", "prediction", "score", "top1_label")
    assert len(routed) == 20 and all(row[2] in (None, row[4]) and row[4] in TOPICS for row in routed)
    (ours,) = lmjax.load("runs/tickets").predict(["The crew landed on the Moon."])
    assert max(ast.literal_eval(printed)) == pytest.approx(ours["score"], abs=1e-4)

    assert_has_pinned_keys("audit", json.loads(audited))
    assert_has_pinned_keys("finetune classify", json.loads(trained))
    assert_has_pinned_keys("predict", json.loads(predicted))
    assert_has_pinned_keys("export", json.loads(exported))


def test_inspect_keeps_its_keys(cli, table):
    _, (inspected,), _ = cli(f"inspect --task=classify --data={table} --text=body --label=topic")
    assert_has_pinned_keys("inspect", inspected)


def test_the_researcher_adds_an_objective_and_a_task(follow):
    _, _, plan, tuned, scored = map(json.loads, follow(RESEARCHER))

    assert plan["fits"]
    assert plan["devices"] == 8
    assert scored["accuracy"] == tuned["accuracy"]
    assert scored["worst_recall"] == tuned["worst_recall"]

    assert_has_pinned_keys("plan", plan)
    assert_has_pinned_keys("evaluate", scored)
