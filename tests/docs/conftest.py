"""The `follow` fixture, which does what a reader of a page would do, at a tiny size."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import lmjax
from lmjax.commands.main import run
from tests.docs.pages import read_examples, split_commands
from tests.docs.stand_in_data import DATA, articles
from tests.docs.stand_in_models import MODELS
from tests.docs.tiny import shrink_command, shrink_config

NOT_RUN = {
    r"gs://|\$BUCKET|^gcloud |^PROJECT=|^ACCOUNT=": "It needs a Google Cloud project.",
    r"ssh-|\.ssh/": "It sets up SSH for a TPU pod.",
    r"--train\.coordinator": "It needs a second machine. The trainer's tests run several hosts.",
    r"^tfds |tfds:": "It needs a data set that TFDS downloads. The TFDS reader's tests prepare their own.",
    r"^curl ": "It downloads data, which has a stand-in here.",
    r"^pip |^python3? -m venv |^\. \.venv": "It installs software. scripts/installs.py tests that.",
    r"^python3? scripts/": "It is a benchmark, a fuzzer, or a launcher for Slurm or TPUs.",
    r"^pytest|^ruff|^mypy|^lint-imports": "It checks this repository, and .ci/run runs it.",
}
"""The only commands that are not run, as patterns with their reasons."""

_DICT_KEY = re.compile(r"""["'](\w+)["']: """)
_CREATED_PATH = re.compile(
    r"""(?:--workdir=|--output=|"workdir": "|workdir="|\.save\("|Path\("(?=\w+"\)\.mkdir))([\w./-]+)"""
)


class StandIns:
    """Makes each stand-in once, and copies it into the current folder when an example first names it."""

    def __init__(self, store):
        self.store = store

    def provide(self, code):
        """Copies in the stand-ins that the code names, except for paths that exist or that the code itself creates."""
        created = _CREATED_PATH.findall(code)
        for name, write in (DATA | MODELS).items():
            is_named = re.search(rf"(?<![\w./-]){re.escape(name)}(?![\w.-])", code)
            if not is_named or name in created or Path(name).exists():
                continue
            original = self.store / name
            if not original.exists():
                original.parent.mkdir(parents=True, exist_ok=True)
                write(original)
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            copy = shutil.copytree if original.is_dir() else shutil.copy
            copy(original, name)


class Reader:
    """Follows one page from top to bottom, in the current folder. Its Python blocks share their variables."""

    def __init__(self, stand_ins, capsys):
        self.stand_ins = stand_ins
        self.capsys = capsys
        self.variables = {"__name__": "__main__"}
        self.outputs = []

    def follow(self, page):
        """Runs the page's examples, and returns the standard output of each lmjax command and Python block."""
        for example in read_examples(page):
            outputs_before = len(self.outputs)
            if example.language == "sh":
                for words in split_commands(example.code):
                    self._run_command(words)
            else:
                self._run_python(example.code, page)
            if len(self.outputs) > outputs_before:
                output = self.outputs[-1]
                missing = set(_DICT_KEY.findall(example.shown_output)) - set(_DICT_KEY.findall(output))
                assert not missing, f"{page} shows keys that the real output lacks:\n{example.code}\n{output}"
        return self.outputs

    def _run_command(self, words):
        line = " ".join(words)
        if any(re.search(pattern, line) for pattern in NOT_RUN):
            if words[0] == "curl":
                self.stand_ins.provide(line)
            return
        assert words[0] == "lmjax", f"No rule in NOT_RUN says why this is not run: {line}"
        self.stand_ins.provide(line)
        arguments = shrink_command(words[1:])
        self.capsys.readouterr()
        try:
            status = run(arguments)
        except SystemExit as stop:
            status = stop.code
        output, log = self.capsys.readouterr()
        assert status == 0, f"lmjax {shlex.join(arguments)}\n{log}"
        self.outputs.append(output)

    def _run_python(self, code, page):
        """A block whose first line is `# name.py` is saved under that name, for a later command to use."""
        file_name = re.match(r"# ([\w/]+\.py)\n", code)
        compiled = compile(re.sub(r"(?m)^STEPS = \w+", "STEPS = 2", code), page, "exec")
        if file_name and "/" in file_name[1]:
            return  # An excerpt from a file of the package cannot run alone.
        self.stand_ins.provide(code)
        if file_name:
            Path(file_name[1]).write_text(code)
            return
        self.capsys.readouterr()
        exec(compiled, self.variables)
        self.outputs.append(self.capsys.readouterr().out)


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    pytest.importorskip("transformers")
    return StandIns(tmp_path_factory.mktemp("stand_ins"))


@pytest.fixture
def follow(stand_ins, cli, capsys, monkeypatch):
    """A function that runs a page's examples and returns their outputs. `cli` provides the empty folder."""
    run_config = lmjax.run
    monkeypatch.setitem(vars(lmjax), "run", lambda config: run_config(shrink_config(config)))
    monkeypatch.setattr("lmjax.commands.demo.preset", lambda *arguments: shrink_config(lmjax.preset(*arguments)))
    monkeypatch.setattr("lmjax.commands.demo._find_dump", lambda: None)
    monkeypatch.setattr("lmjax.commands.demo.read_articles", lambda _: articles())
    # `plan` gets simulated devices even where an accelerator's compiler is installed, and nothing is downloaded.
    monkeypatch.setattr("lmjax.training.planning.topologies.find_spec", lambda _: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return Reader(stand_ins, capsys).follow
