"""A tiny translator from end to end, and the paper's transformer against PyTorch's own layers."""

import math
import os
import signal

import jax
import numpy as np
import pytest

import lmjax
from lmjax.data.batching.pair_rows import pack_pairs
from lmjax.models.language_model import GenerativeLM
from lmjax.pretraining.objectives.translation import Translation
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.training.optimizers import schedule_factor
from tests.interop.references import assert_near, reloaded, torch, transformers
from tests.support import assert_same_bits, flags, result_of, start, write_parallel

SHAPE = {"model.layers": 1, "model.decoder_layers": 1, "model.width": 32, "model.heads": 2, "model.feed_forward": 32}
TINY = SHAPE | {"model.dropout": 0.0, "model.max_length": 32, "data.length": 16, "tokenizer.vocab_size": 420}
TINY |= {"train.steps": 400, "train.batch_size": 16, "train.eval_every": 1000, "dtype": "float32"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    return {"train": write_parallel(folder, "train", 2000), "test": write_parallel(folder, "test", 16, seed=1)}


def settings(files, workdir):
    data = {"data.train": files["train"][0], "data.train_target": files["train"][1]}
    return TINY | data | {"data.eval": files["test"][0], "data.eval_target": files["test"][1], "workdir": workdir}


@pytest.fixture(scope="module")
def trained(files, tmp_path_factory):
    return lmjax.run(lmjax.preset("translation_tiny", settings(files, tmp_path_factory.mktemp("translator"))))


@pytest.mark.slow
def test_a_translator_learns_and_every_command_gives_the_same_translations(trained, files, cli, tmp_path):
    sources, references = files["test"]
    model = trained["model"]
    assert trained["bleu"] > 80 and trained["train_examples"] == 2000
    _, (scored,), _ = cli(f"evaluate --model={model} --task=translate --data={sources} --target={references}")
    assert (scored["bleu"], scored["signature"]) == (trained["bleu"], trained["signature"])

    _, generated, _ = cli(f"generate --model={model} --input={sources} --beams=4")
    texts = [output["text"] for output in generated]
    cli(f"generate --model={model} --input={sources} --output=test.hyp")
    assert (tmp_path / "test.hyp").read_text().splitlines() == texts
    assert [answer["prediction"] for answer in cli(f"predict --model={model} --input={sources}")[1]] == texts

    assert cli(f"export --model={model} --format=hf --output=exported")[0] == 0
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "exported")
    inputs = tokenizer(sources.read_text().splitlines(), padding=True, return_tensors="pt")
    ids = reloaded(tmp_path / "exported").generate(**inputs, max_new_tokens=32)
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == texts


@pytest.mark.slow
def test_a_warning_counts_the_translations_that_the_limit_ends(trained, files, caplog):
    model = lmjax.load(trained["model"])
    sources = files["test"][0].read_text().splitlines()
    model.generate(sources)
    assert "before their end" not in caplog.text
    model.generate(sources, max_tokens=1)
    assert f"before their end: {len(sources)}." in caplog.text


@pytest.mark.slow
def test_a_run_that_is_stopped_while_it_averages_ends_with_the_same_weights(trained, files, tmp_path, monkeypatch):
    config = lmjax.preset("translation_tiny", settings(files, tmp_path))
    make_batch = Translation.batch

    def make_batch_or_stop(objective, step, progress):
        if step == 385:
            os.kill(os.getpid(), signal.SIGTERM)
        return make_batch(objective, step, progress)

    with monkeypatch.context() as patch, pytest.raises(lmjax.Stopped):
        patch.setattr(Translation, "batch", make_batch_or_stop)
        lmjax.run(config)
    with pytest.raises(lmjax.UserError, match=r"`data\.train_target` holds something else"):
        lmjax.run(lmjax.override(config, {"data.train_target": files["test"][1]}))
    resumed = lmjax.run(config)
    assert 380 < resumed["resumed_from"] < 390
    assert_same_bits(lmjax.load(resumed["model"]).weights, lmjax.load(trained["model"]).weights)


@pytest.mark.slow
def test_sharded_devices_take_the_same_steps(trained, files, tmp_path):
    changes = settings(files, tmp_path) | {"train.fsdp": 2, "train.steps": 20}
    one = lmjax.run(lmjax.preset("translation_tiny", changes | {"train.fsdp": None, "workdir": tmp_path / "one"}))
    four = result_of(start("-m", "lmjax", "pretrain", "--config=translation_tiny", *flags(changes), devices=4))
    assert (four["eval_loss"], four["chrf"]) == pytest.approx((one["eval_loss"], one["chrf"]), rel=1e-3)


def test_transformer_base_has_the_papers_schedule():
    train = lmjax.preset("transformer_base").train
    for step in (1, 2000, 4000, 100_000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert train.learning_rate * schedule_factor(train, step - 1, train.steps) == pytest.approx(expected)


def test_transformer_bases_loss_on_packed_pairs_is_that_of_pytorchs_layers_on_each_pair():
    config = lmjax.preset("transformer_base", SHAPE).model
    rng = np.random.default_rng(0)
    sources, targets = ([rng.integers(5, 40, rng.integers(2, 8)) for _ in range(5)] for _ in range(2))
    rows = pack_pairs(*([TokenSequence.from_ids(ids) for ids in side] for side in (sources, targets)), length=16)
    objective = Translation(
        GenerativeLM(config, vocab_size=40),
        train_rows=rows,
        held_out=rows,
        start_id=0,
        label_smoothing=0.1,
        train=lmjax.TrainConfig(batch_size=rows.num_rows),
        init_weights={},
    )
    params = jax.tree.map(lambda x: 0.3 * rng.standard_normal(x.shape, np.float32), objective.shapes)
    total, count = jax.jit(objective.loss)(params, objective.batch(0, 0.0), None)["translation"]

    table = torch.tensor(params["encoder"]["embeddings"]["tokens"])
    encoder = torch_layer(torch.nn.TransformerEncoderLayer, params["encoder"]["layer_0"])
    decoder = torch_layer(torch.nn.TransformerDecoderLayer, params["decoder"]["layer_0"])

    def embed(ids):
        angles = torch.arange(len(ids))[:, None] / 10_000 ** (torch.arange(0, 32, 2) / 32)
        return table[ids] * math.sqrt(32) + torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    expected = 0.0
    for source, target in zip(sources, targets, strict=True):
        mask = torch.nn.Transformer.generate_square_subsequent_mask(len(target))
        logits = decoder(embed([0, *target[:-1]]), encoder(embed(source)), tgt_mask=mask) @ table.T
        expected += torch.nn.functional.cross_entropy(
            logits, torch.tensor(target), label_smoothing=0.1, reduction="sum"
        )
    assert rows.num_rows < 5 and count == sum(map(len, targets))
    assert_near(total, expected)


def torch_layer(layer_class, params):
    """Returns PyTorch's post-norm layer with the weights of one of lmjax's blocks."""
    has_cross_attention = "cross_query" in params
    state = {}
    for name, prefix in {"self_attn": "", "multihead_attn": "cross_"}.items():
        if f"{prefix}query" in params:
            projections = [params[prefix + part] for part in ("query", "key", "value")]
            state[f"{name}.in_proj_weight"] = np.concatenate([dense["kernel"].T for dense in projections])
            state[f"{name}.in_proj_bias"] = np.concatenate([dense["bias"] for dense in projections])
            state[f"{name}.out_proj.weight"] = params[f"{prefix}output"]["kernel"].T
            state[f"{name}.out_proj.bias"] = params[f"{prefix}output"]["bias"]
    for name, ours in {"linear1": "up", "linear2": "down"}.items():
        state |= {f"{name}.weight": params[ours]["kernel"].T, f"{name}.bias": params[ours]["bias"]}
    for number, ours in enumerate(["attention", *["cross"] * has_cross_attention, "feed_forward"], 1):
        norm = params[f"{ours}_norm"]
        state |= {f"norm{number}.weight": norm["scale"], f"norm{number}.bias": norm["bias"]}
    layer = layer_class(32, 2, 32, dropout=0.0, layer_norm_eps=1e-6)
    layer.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    return layer.eval().requires_grad_(False)
