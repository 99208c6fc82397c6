import os
import signal
import time

import psutil
import pytest

from lmjax.common.errors import RunError
from lmjax.io.storage import atomic_write
from lmjax.io.workers import run_in_workers
from tests.support import start

# It has no `if __name__ == "__main__"`, as a user's script often has none.
SCRIPT = """
import os, time
from lmjax.io.workers import run_in_workers

def work(job):
    yield os.getpid()
    time.sleep(60)

for worker in run_in_workers(work, [0], 1):
    print(worker, flush=True)
"""


def test_a_worker_that_is_ended_removes_its_draft(tmp_path):
    def write_slowly(path):
        with atomic_write(path) as draft:
            draft.touch()
            yield "begun"
            time.sleep(60)

    messages = run_in_workers(write_slowly, [tmp_path / "shard"], 1)
    assert next(messages) == "begun" and len(list(tmp_path.iterdir())) == 1
    messages.close()
    assert list(tmp_path.iterdir()) == []


def test_every_message_of_every_job_arrives():
    assert sorted(run_in_workers(range, [1, 3, 2], 2)) == [0, 0, 0, 1, 1, 2]


def test_a_killed_worker_is_an_error_of_the_run():
    with pytest.raises(RunError, match="memory"):
        list(run_in_workers(signal.raise_signal, [signal.SIGKILL], 1))


def test_a_worker_ends_when_its_parent_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    parent = start(tmp_path / "script.py")
    worker = psutil.Process(int(parent.stdout.readline()))
    os.kill(parent.pid, signal.SIGKILL)
    parent.communicate(timeout=30)  # The worker holds the same pipes, so they close only when it has ended.
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_an_error_in_a_worker_is_the_last_line_that_a_command_prints(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngoat")
    (tmp_path / "a.txt").write_bytes(b"goat goat\n" * 300_000 + b"\xff")
    flags = "--tokenizer.path=vocab.txt --data.train=a.txt --data.encoding=utf-8 --data.cache=cache --train.threads=2"
    process = start("-m", "lmjax", "prepare", *flags.split(), cwd=tmp_path)
    assert process.communicate()[1].splitlines()[-1].startswith("error: a.txt, line 300001")
    assert process.returncode == 2
