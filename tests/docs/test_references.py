"""Checks that the links and the flags in the manual refer to things that exist."""

import re

import pytest

from tests.docs.pages import FENCED_BLOCK, PAGES, flag_value, read_examples, read_page, split_commands
from tests.promises.interface import flags_by_command
from tests.support import ROOT

ALL_PAGES = [*PAGES, "CHANGELOG.md", "CONTRIBUTING.md"]
OTHER_PROGRAMS_FLAGS = {"json", "force", "zone", "reserved", "gpus-per-task", "gpu-bind", "private", "exclude"}
"""Flags of WikiExtractor, gcloud, Slurm and the hub's `hf` that the prose mentions."""

_FLAG = re.compile(r"(?<![\w-])--([a-z][\w.-]*)")


def prose(page):
    return FENCED_BLOCK.sub("", read_page(page))


def anchors(page):
    """Returns the anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """Returns the file and the anchor of each link into the repository. The anchor may be empty."""
    targets = []
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        file = (ROOT / page).parent / path if path else ROOT / page
        targets.append((file.resolve(), anchor))
    return targets


@pytest.mark.parametrize("page", ALL_PAGES)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for file, anchor in links(page):
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(f"{file.name}#{anchor}")
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links("README.md")}
    assert [page for page in PAGES if page != "README.md" and (ROOT / page).resolve() not in linked] == []


@pytest.mark.parametrize("page", ALL_PAGES)
def test_flags_in_the_prose_exist(page):
    known = {"help", "help-all", "version", *OTHER_PROGRAMS_FLAGS}
    for flags in flags_by_command().values():
        known.update(flags)
        known.update(flag.partition(".")[0] + "." for flag in flags if "." in flag)  # A whole section, as `--train.*`
    for script in (ROOT / "scripts").rglob("*.py"):
        known.update(re.findall(r'"--([\w-]+)"', script.read_text()))

    code_spans = re.findall(r"`([^`]+)`", prose(page))
    assert set(_FLAG.findall(" ".join(code_spans))) - known == set()


@pytest.mark.parametrize("page", PAGES)
def test_flags_in_examples_belong_to_their_command(page):
    """This also covers the commands that no test can run, and the budgets that the tests replace."""
    shell_code = "".join(example.code for example in read_examples(page) if example.language == "sh")
    for words in split_commands(shell_code):
        if "lmjax" not in words:
            continue
        if (flag_value(words, "config") or "").endswith(".py"):
            continue  # The page's own config file can add flags.
        command, *arguments = words[words.index("lmjax") + 1 :]
        known = {"help", *flags_by_command().get(command, ())}
        assert set(_FLAG.findall(" ".join(arguments))) - known == set(), words
