"""Reads the manual: its pages, their code blocks, and the commands in those blocks."""

import re
import shlex
from dataclasses import dataclass

from tests.support import ROOT

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))]
"""Every page of the manual, by its path from the repository's root."""

FENCED_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_OUTPUT_LANGUAGES = ("json", "text")


@dataclass(frozen=True)
class Example:
    """A block of shell commands or Python, with the output that the page shows directly below it, if any."""

    language: str
    code: str
    shown_output: str


def read_page(page):
    return (ROOT / page).read_text()


def read_examples(page):
    """Returns the page's examples, in order."""
    text = read_page(page)
    blocks = list(FENCED_BLOCK.finditer(text))
    examples = []
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        language, code = block.groups()
        if language in ("", "mermaid", *_OUTPUT_LANGUAGES):
            continue
        assert language in ("sh", "python"), f"{page} has a block of {language}, which no test runs."
        shown_output = ""
        if following and following[1] in _OUTPUT_LANGUAGES and text[block.end() : following.start()].isspace():
            shown_output = following[2]
        examples.append(Example(language, code, shown_output))
    return examples


def split_commands(code):
    """Returns the commands in a block of shell code, each as a list of words. `.venv/bin/lmjax` becomes `lmjax`."""
    commands = []
    for line in code.replace("\\\n", " ").splitlines():
        for command in line.split(" && "):
            words = shlex.split(command, comments=True)
            if words:
                commands.append([words[0].removeprefix(".venv/bin/"), *words[1:]])
    return commands


def flag_value(words, name):
    """Returns the value of `--name=value` among a command's words, or None."""
    for word in words:
        if word.startswith(f"--{name}="):
            return word.partition("=")[2]
    return None
