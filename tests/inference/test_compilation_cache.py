"""A model in Python keeps its compiled programs on disk."""

from types import SimpleNamespace

import pytest

from tests.search.tiny_models import word_model

FOLDER = "jax_compilation_cache_dir"
SECONDS = "jax_persistent_cache_min_compile_time_secs"


@pytest.fixture
def settings(monkeypatch, tmp_path):
    """Stands in for JAX's settings at their defaults, since the real ones hold for the whole process."""
    values = {FOLDER: None, SECONDS: 1.0}
    config = SimpleNamespace(values=values, update=values.__setitem__)
    monkeypatch.setattr("lmjax.inference.compilation_cache.jax", SimpleNamespace(config=config))
    monkeypatch.setenv("LMJAX_CACHE", str(tmp_path / "cache"))
    return values


@pytest.mark.parametrize("own_settings", [{}, {SECONDS: 5.0}, {FOLDER: "mine", SECONDS: 1.0}])
def test_a_model_turns_the_cache_on_but_keeps_the_users_settings(settings, tmp_path, own_settings):
    settings.update(own_settings)
    word_model()
    assert settings == {FOLDER: str(tmp_path / "cache" / "compiled"), SECONDS: 0.2} | own_settings


def test_there_is_no_cache_where_it_cannot_be_written(settings, tmp_path):
    (tmp_path / "cache").write_text("a file")
    word_model()
    assert settings[FOLDER] is None


def test_there_is_no_cache_on_several_hosts(settings, monkeypatch):
    monkeypatch.setattr("lmjax.inference.jax_backend.is_multi_host", lambda: True)
    word_model()
    assert settings[FOLDER] is None
