import json
import os
import shutil
import signal
import time

import pytest
from filelock import FileLock

import lmjax
from lmjax import UserError
from lmjax.pretraining.objectives.masked_lm import MaskedLM
from tests.support import (
    TINY,
    assert_close,
    assert_same_bits,
    files_of,
    flags,
    records,
    result_of,
    start,
    tiny_pretraining,
    write_corpus,
)


def command(corpus, workdir, changes=None, preset="bert_tiny"):
    settings = TINY | {"config": preset, "data.train": corpus, "workdir": workdir} | (changes or {})
    return ["-m", "lmjax.pretrain", *flags(settings)]


@pytest.mark.slow
def test_a_run_killed_and_started_again_ends_with_the_same_bits(corpus, tmp_path):
    changes = {"train.steps": 400, "train.checkpoint_every": 25, "model.dropout": 0.1, "objective.next_sentence": 1}
    whole = result_of(start(*command(corpus, tmp_path / "whole", changes, "fast_tiny")))
    again = command(corpus, tmp_path / "killed", changes, "fast_tiny")
    process = start(*again)
    while not (tmp_path / "killed" / "checkpoints" / "50").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    resumed = result_of(start(*again))

    assert 50 <= resumed["resumed_from"] < 400 and whole["resumed_from"] == 0
    assert_same_bits(lmjax.load(tmp_path / "killed").weights, lmjax.load(tmp_path / "whole").weights)
    assert records(tmp_path / "killed", "train_loss") == records(tmp_path / "whole", "train_loss")
    assert resumed["eval_loss"] == whole["eval_loss"] < 2
    assert set(lmjax.load(tmp_path / "whole").weights) == {"encoder", "masked_lm", "pooler", "next_sentence"}


@pytest.mark.slow
def test_devices_and_micro_batches_leave_a_run_the_same_and_it_goes_on_with_others(corpus, pretrained, tmp_path):
    workdir = tmp_path / "run"
    result = result_of(start(*command(corpus, workdir, {"train.accumulation": 2, "train.fsdp": 2}), devices=4))
    expected = json.loads((pretrained / "result.json").read_text())
    assert records(workdir, "train_loss") == pytest.approx(records(pretrained, "train_loss"), abs=1e-5)
    assert result["eval_loss"] == pytest.approx(expected["eval_loss"], abs=1e-5)
    assert_close(lmjax.load(workdir).weights, lmjax.load(pretrained).weights, 1e-5)

    for finished in ("model", "checkpoints/12"):
        shutil.rmtree(workdir / finished)
    assert lmjax.run(tiny_pretraining(corpus, workdir))["resumed_from"] == 8
    assert_close(lmjax.load(workdir).weights, lmjax.load(pretrained).weights, 1e-5)


def test_a_batch_that_the_devices_do_not_divide_is_refused(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("jax.device_count", lambda: 3)
    with pytest.raises(UserError, match=r"`train\.batch_size=8` does not divide over 3 device"):
        lmjax.run(tiny_pretraining(corpus, tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_finished_run_gives_its_result_again_even_when_moved(corpus, pretrained, tmp_path):
    workdir, moved = shutil.copytree(pretrained, tmp_path / "run"), shutil.copy(corpus, tmp_path)
    before = files_of(workdir)
    result = lmjax.run(tiny_pretraining(moved, workdir, {"train.log_every": 7, "train.checkpoint_every": 3}))
    assert result == json.loads((pretrained / "result.json").read_text()) | {"model": str(workdir / "model")}
    assert result.keys() >= {"step", "resumed_from", "train_loss", "eval_loss", "tokens_per_second"}
    assert result.keys() >= {"left_out", "eval_overlap"}
    assert files_of(workdir) == before


def test_a_workdir_refuses_another_run_and_names_the_difference(corpus, pretrained, tmp_path):
    before = files_of(pretrained)
    with pytest.raises(UserError, match=r"`train\.steps` was 12 and is now 13"):
        lmjax.run(tiny_pretraining(corpus, pretrained, {"train.steps": 13}))
    with pytest.raises(UserError, match=r"`data\.train` holds something else"):
        lmjax.run(tiny_pretraining(write_corpus(tmp_path / "other.txt", seed=1), pretrained))
    with FileLock(pretrained / ".lock"), pytest.raises(UserError, match="in use by another run"):
        lmjax.run(tiny_pretraining(corpus, pretrained))
    assert files_of(pretrained) == before


def test_a_run_never_overwrites_a_users_folder(corpus, tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(UserError, match="holds model"):
        lmjax.run(tiny_pretraining(corpus, tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_corpus_edited_in_place_is_tokenized_again(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr("lmjax.workdir.run_folder.fit", lambda objective, *_: seen.append(objective.corpus) or ({}, {}))
    monkeypatch.setattr("lmjax.workdir.run_folder.Workdir.finish", lambda *_: None)
    path = tmp_path / "corpus.txt"
    for word in ("goat", "barn"):
        path.write_text(f"{word} " * 100)
        os.utime(path, (0, 0))
        lmjax.run(tiny_pretraining(path, tmp_path / word))
    assert [corpus.tokenizer.decode(corpus.train[0].ids[:1]) for corpus in seen] == ["goat", "barn"]


def test_a_resumed_run_keeps_the_vocabulary_that_it_began_with(corpus, pretrained, tmp_path, monkeypatch):
    workdir = shutil.copytree(pretrained, tmp_path / "run", ignore=shutil.ignore_patterns("model", "12"))
    monkeypatch.setattr("lmjax.data.corpus.token_cache.train_tokenizer", lambda *_: pytest.fail("trained again"))
    lmjax.run(tiny_pretraining(corpus, workdir, {"data.cache": str(tmp_path / "empty")}))
    assert_same_bits(lmjax.load(workdir).weights, lmjax.load(pretrained).weights)


@pytest.mark.slow
def test_init_supplies_shape_tokenizer_and_weights_and_rows_lengthen_at_the_end(
    corpus, pretrained, tmp_path, monkeypatch
):
    lengths, batch = {}, MaskedLM.batch

    def spy(self, step, progress):
        made = batch(self, step, progress)
        lengths[step] = made["inputs"].ids.shape[1]
        return made

    monkeypatch.setattr(MaskedLM, "batch", spy)
    changes = {"init": str(pretrained), "data.train": corpus, "data.length": 16, "data.final_length": 32}
    changes |= {"train.steps": 10, "train.batch_size": 4, "train.learning_rate": 1e-9, "model.dropout": 0.0}
    lmjax.run(lmjax.preset("bert_base", changes | {"workdir": str(tmp_path)}))
    before, after = lmjax.load(pretrained), lmjax.load(tmp_path)
    assert_close(after.weights, before.weights, 1e-7)
    assert (after.config.width, after.config.dropout) == (16, 0.0)
    assert after.tokenizer.fingerprint == before.tokenizer.fingerprint
    assert [lengths[step] for step in range(10)] == [16] * 9 + [32]


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
def test_other_tokenizers_pretrain_and_are_found_again_by_their_model(corpus, tmp_path, kind):
    from lmjax.inference.loading import find_tokenizer

    changes = {"tokenizer.kind": kind, "objective.whole_words": True, "train.steps": 150, "objective.next_sentence": 0}
    lmjax.run(
        tiny_pretraining(corpus, tmp_path, changes | {"train.learning_rate": 1e-2, "train.checkpoint_every": 999})
    )
    model = lmjax.load(tmp_path)
    commonest = {model.tokenizer.decode([id]).strip() for id in model.tokenizer.encode([" and the"])[0].ids}
    assert model.fill_mask("The goat and [MASK] barn.")[0]["token"] in commonest
    assert find_tokenizer(str(tmp_path), "tokenizer.path").fingerprint == model.tokenizer.fingerprint


@pytest.mark.parametrize("name", ["bert_base", "bert_large"])
def test_the_large_presets_carry_the_papers_recipe(name):
    config = lmjax.preset(name)
    train, data = config.train, config.data
    assert (train.steps, train.batch_size, train.learning_rate, train.schedule) == (1_000_000, 256, 1e-4, "linear")
    assert (data.length_at(0.8999), data.length_at(0.9), config.model.dropout) == (128, 512, 0.1)
    assert config.workdir == f"runs/{name}"
