"""A process that is told to end leaves no draft behind."""

import os
import signal
from pathlib import Path

import pytest

from lmjax.io.signals import collect_stop_signals, immediate_termination
from lmjax.io.storage import atomic_folder_update, atomic_write
from tests.support import start

WRITER = """
import os, pathlib, signal, sys
from lmjax.io.storage import atomic_folder_update, atomic_write

with atomic_folder_update(pathlib.Path("report")) as folder, atomic_write(pathlib.Path("old.txt")) as draft:
    draft.write_text("new")
    with atomic_write(folder / "inner.txt") as inner:
        inner.write_text("new")
        os.kill(os.getpid(), int(sys.argv[1]))
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_writer_and_leaves_only_what_was_there(tmp_path, number):
    (tmp_path / "old.txt").write_text("old")
    process = start("-c", WRITER, int(number), cwd=tmp_path, before=["env", "--default-signal"])
    process.communicate()
    assert process.returncode == -number
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.txt": "old"}


def test_handlers_last_only_as_long_as_a_draft_and_a_programs_own_are_kept(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup
    try:
        with atomic_write(tmp_path / "a") as draft:
            draft.touch()
            with immediate_termination():
                assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
            with collect_stop_signals() as received:
                os.kill(os.getpid(), signal.SIGHUP)
                os.kill(os.getpid(), signal.SIGTERM)
        assert received == [signal.SIGTERM] and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_signal_waits_until_all_the_files_of_a_folder_are_replaced(tmp_path, monkeypatch):
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace(*paths), os.kill(os.getpid(), signal.SIGTERM)))
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), atomic_folder_update(tmp_path) as draft:
            draft.mkdir()
            for name in "abc":
                (draft / name).touch()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]
