import json
import re

import numpy as np
import pytest

import lmjax
from tests.support import ROOT, files_of, start


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pretrain --config=bert_tiny --data.train=nowhere/", "--data.train=nowhere/ matches no file"),
        ("pretrain --config=bert_tiny --data.train=empty.txt", "empty.txt is empty"),
        ("pretrain --config=bert_tiny --data.train=short.txt", "only 3 tokens"),
        ("pretrain --config=bert_tiny", "--data.train is missing"),
        ("pretrain --config=bert_large", r"(?s)--data.train.*curl .* https://dumps.wikimedia.org/enwiki/"),
        ("pretrain --config=bert_tinny", "neither a file nor a preset.*bert_tiny"),
        ("pretrain --config=broken.py", "broken.py, line 2: ZeroDivisionError"),
        ("pretrain --config=bert_tiny --train.stepz=3", r"no flag --train.stepz. Did you mean --train.steps\?"),
        ("pretrain --config=bert_tiny --batch_size=3", r"Did you mean --train.batch_size\?"),
        ("pretrain --config=bert_tiny --train.steps=many", "--train.steps.*many"),
        ("pretrain --config=bert_tiny --train.steps=0", "--train.steps must be positive"),
        ("pretrain --config=bert_tiny --train.steps=1 --train.epochs=1", "one budget"),
        ("pretrain --config=bert_tiny --model.heads=3", "--model.heads=3 does not divide --model.width=128"),
        ("pretrain --config=bert_tiny --dtype=float16", "--dtype.*float16"),
        ("pretrain --config=bert_tiny --train.accumulation=5", "--train.batch_size=32 does not divide"),
        ("pretrain --config=fast_tiny --data.train={corpus} --data.length=256", "--data.length=256 exceeds"),
        ("pretrain --config=fast_tiny --data.train={corpus} --workdir=short.txt", "cannot be written to as a folder"),
        ("finetune --model={pretrained} --task=sst3 --data={table}", "--task=sst3 is unknown.*sst2"),
        ("finetune --model={pretrained} --task=classify --data={table}", "body.*--text"),
        ("finetune --model={pretrained} --task=sst2 --data=sst.tsv", "line 3: the label '2' is not one of '0', '1'"),
        ("finetune --model={pretrained} --task=regress --data={table} --text=body --label=topic", "line 2.*number"),
        ("finetune --model=./nowhere --task=sst2 --data=sst.tsv", "--model=./nowhere: there is no such file"),
        ("finetune --model=. --task=sst2 --data=sst.tsv", "holds no model"),
        ("predict --model={pretrained} --input=short.txt", "no task head"),
        ("embed --model={pretrained} --input=short.txt --output=sst.tsv", "sst.tsv exists.*--overwrite"),
        ("embed --model={pretrained} --input=empty.txt --layer=9", "--layer=9"),
        ("predict --model={pretrained} --input=sst.tsv --output=./sst.tsv --overwrite", "also what is read"),
        ("pretrain --config=bert_tiny --data=short.txt", r"Did you mean --data.train\?"),
        ("pretrain --config=bert_tiny --data.train_target=short.txt", "such as translation_tiny"),
        ("finetune --model={pretrained} --task=translate --data={table}", "--task=text_to_text"),
        ("train", "not a command"),
    ],
)
def test_a_mistake_exits_with_status_2_names_its_cause_and_changes_nothing(
    cli, tmp_path, corpus, table, pretrained, line, message
):
    (tmp_path / "empty.txt").write_text(" \n\n")
    (tmp_path / "short.txt").write_text("Too short.")
    (tmp_path / "broken.py").write_text("def get_config():\n    return 1 / 0\n")
    (tmp_path / "sst.tsv").write_text("sentence\tlabel\ngood\t1\nbad\t2\ndull\t0\n")
    before = files_of(tmp_path)
    status, printed, err = cli(line.format(corpus=corpus, table=table, pretrained=pretrained))
    error = err[err.index("error: ") :]
    assert (status, printed) == (2, []) and re.search(message, error)
    assert len(error.splitlines()) <= 2
    assert files_of(tmp_path) == before


def test_predict_embed_and_evaluate_answer_every_row_in_order(cli, finetuned, table, tmp_path, monkeypatch):
    monkeypatch.setattr("lmjax.inference.texts._CHUNK", 2)
    texts = ["The comet and the orbit.", "", "The goat\u2028and the barn.", "null", "The whale and the anchor."]
    (tmp_path / "texts.txt").write_text("\n".join(texts) + "\n")
    model = lmjax.load(finetuned)

    status, answers, _ = cli(f"predict --model={finetuned} --input=texts.txt")
    assert status == 0 and len(answers) == 5
    assert [answer["label"] for answer in answers[::2]] == ["sky", "farm", "sea"]
    result = cli(f"embed --model={finetuned} --input=texts.txt --pooling=cls --output=v.npy")[1]
    assert result == [{"examples": 5, "width": 16, "cut": 0, "empty": 1, "left_out": {}, "output": "v.npy"}]
    np.testing.assert_allclose(np.load("v.npy"), model.embed(texts, "cls"), atol=1e-5)
    assert cli(f"evaluate --model={finetuned} --task=classify --data={table}")[1][0]["examples"] == 200


@pytest.mark.slow
def test_the_demo_runs_and_scores_only_unseen_sentences(cli, tmp_path, monkeypatch):
    pytest.importorskip("gensim")
    monkeypatch.setattr("lmjax.commands.demo._LABELLED_SENTENCES", 2)
    status, (result,), err = cli("demo --steps=2")
    assert status == 0 and result.keys() == {"eval_loss", "accuracy", "scratch_accuracy"} and "[MASK]" in err

    def texts(name):
        return [json.loads(line)["text"] for line in (tmp_path / "runs/demo" / name).read_text().splitlines()]

    corpus = "\n".join(texts("corpus.jsonl"))
    assert all(text in corpus for text in texts("sentences/train.jsonl"))
    assert not any(text in corpus for text in texts("sentences/dev.jsonl"))


def test_help_does_not_wait_for_jax():
    program = "import sys; from lmjax.commands.main import run; run(['--help']); assert 'jax' not in sys.modules"
    process = start("-c", program)
    assert "pretrain" in process.communicate()[0] and process.returncode == 0


def test_the_api_page_lists_every_offered_name():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in lmjax.__all__ if f"`{name}" not in page or not getattr(lmjax, name)] == []
