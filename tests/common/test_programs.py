import gc
import weakref
from contextlib import contextmanager

import jax
import numpy as np
import pytest

import lmjax
from lmjax.common import programs
from lmjax.common.programs import SharedJit
from tests.support import tiny_finetuning


@contextmanager
def compilations():
    """Lists the name of each program that JAX compiles, or loads from its cache on disk."""
    names = []

    def note(event, duration, fun_name=None):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_equal_closures_share_a_program_and_others_do_not():
    def adding(offsets):
        return SharedJit(lambda x: x + offsets)

    x = np.zeros(5000, np.float32)
    offsets = np.arange(5000, dtype=np.float32)
    changed = np.where(offsets == 2500, 0, offsets)
    with compilations() as names:
        for values in (offsets, offsets.copy(), changed):
            np.testing.assert_array_equal(adding(values)(x), values)
    assert len(names) == 2


def test_functions_that_differ_only_outside_of_their_programs_are_told_apart():
    first, second = np.float32([1, 2])
    assert SharedJit(lambda a, b: -a)(first, second) == -1
    assert SharedJit(lambda a, b: -b)(first, second) == -2
    assert SharedJit(lambda a: (-a,))(first) == (-1,)
    assert SharedJit(lambda a: [-a])(first) == [-1]

    def calling(value):
        return SharedJit(lambda a: jax.pure_callback(lambda _: value, a, a))

    assert [calling(value)(first) for value in (first, second)] == [1, 2]


def test_the_cache_is_bounded_and_keeps_no_arrays(monkeypatch):
    monkeypatch.setattr(programs, "_programs", programs.OrderedDict())
    monkeypatch.setattr(programs, "_MAX_PROGRAMS", 2)
    references = []
    for size in range(1, 4):
        weights = jax.device_put(np.ones(size, np.float32))
        SharedJit(lambda x: x * 2)(weights)
        references.append(weakref.ref(weights))
    del weights
    gc.collect()
    assert len(programs._programs) == 2 and not any(reference() for reference in references)


def test_a_run_on_other_rows_and_words_compiles_nothing(pretrained, table, tmp_path):
    def run(name, text):
        (tmp_path / f"{name}.csv").write_text(text)
        changes = {"train.steps": 2, "eval_data": str(table)}
        return lmjax.run(tiny_finetuning(pretrained, tmp_path / f"{name}.csv", tmp_path / name, changes))

    first = run("first", table.read_text())
    with compilations() as names:
        second = run("second", table.read_text().replace("goat", "barn"))
    assert names == []
    assert second["train_loss"] != pytest.approx(first["train_loss"], abs=1e-7)
