"""Inference in batches. The CPU stands in for an accelerator with a given amount of free memory."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lmjax
from lmjax.common.arrays import Inputs
from lmjax.data.batching.packing import BatchShape, PackedBatch
from lmjax.finetuning.objective import FinetuningObjective
from lmjax.inference import jax_runner
from lmjax.inference.batching import TextChunk
from lmjax.inference.jax_runner import JaxRunner
from lmjax.models.transformer import Transformer
from lmjax.nn.module import with_execution
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.training.forward import ShardedForward
from lmjax.training.memory import free_bytes
from lmjax.training.peak_memory import peak_bytes

PARAMS = {"scale": np.float32(2)}


@pytest.fixture
def accelerator(monkeypatch):
    def pretend(gigabytes):
        monkeypatch.setattr(jax_runner, "is_accelerator", lambda mesh: True)
        monkeypatch.setattr(jax_runner, "free_bytes", lambda mesh: int(gigabytes * 1e9))

    return pretend


@pytest.fixture
def dispatched(monkeypatch):
    """The shape of each batch that the devices are given."""
    shapes = []
    dispatch = ShardedForward.dispatch

    def record(self, params, batch, *static):
        shapes.append(jax.tree.leaves(batch)[0].shape)
        return dispatch(self, params, batch, *static)

    monkeypatch.setattr(ShardedForward, "dispatch", record)
    return shapes


def doubled(params, inputs, execution):
    return inputs.ids * params["scale"]


def per_token(packed, result, chunk):
    return packed.per_token(result)


@pytest.mark.parametrize(("gigabytes", "rows"), [(None, 8), (80, 256), (0.004, 64), (0, 1)])
def test_a_stream_keeps_its_order_in_batches_that_fit(accelerator, dispatched, gigabytes, rows):
    """A row in each of the five batches on a device takes about 14 kB in all, so 64 fit in a quarter of 4 MB."""
    if gigabytes is not None:
        accelerator(gigabytes)
    lengths = np.random.default_rng(0).integers(1, 100, 400)
    texts = [TokenSequence.from_ids([number] * length) for number, length in enumerate(lengths)]
    chunks = [TextChunk(texts[start : start + 30], examples=[start]) for start in range(0, 400, 30)]
    found = list(JaxRunner(doubled, 128).stream(PARAMS, [*chunks, TextChunk([], examples=["empty"])], per_token))
    assert [example for chunk, _ in found for example in chunk.examples] == [*range(0, 400, 30), "empty"]
    assert [part.tolist() for _, parts in found for part in parts] == [(2 * text.ids).tolist() for text in texts]
    assert set(dispatched) == {(rows, 128)}


def test_batches_of_the_next_chunk_are_in_flight_but_an_endless_stream_is_read_only_so_far(dispatched):
    read = []

    def chunks():
        while True:
            read.append(TextChunk([TokenSequence.from_ids([1] * 128)] * 80))  # ten batches
            yield read[-1]

    stream = JaxRunner(doubled, 128).stream(PARAMS, chunks(), per_token)
    next(stream)
    stream.close()
    assert len(dispatched) == 10 + 4 and len(read) == 3


def test_a_bad_row_is_reported_after_the_answers_before_it():
    def chunks():
        yield TextChunk([TokenSequence.from_ids([1, 2])])
        yield TextChunk([TokenSequence.from_ids([3])])
        raise lmjax.UserError("line 3")

    found = []
    with pytest.raises(lmjax.UserError, match="line 3"):
        for _, parts in JaxRunner(doubled, 128).stream(PARAMS, chunks(), per_token):
            found += [part.tolist() for part in parts]
    assert found == [[2, 4], [6]]


def test_peak_memory_counts_the_arrays_that_live_at_once():
    def chain(x):
        for _ in range(5):
            x = jax.lax.sin(x)
        return x

    def looped(x):
        return jax.lax.scan(lambda total, _: (total + jnp.outer(x, x).sum(), None), 0.0, length=3)[0]

    x = np.zeros(100, np.float32)
    assert peak_bytes(jax.make_jaxpr(chain)(x).jaxpr) == 2 * 400
    assert peak_bytes(jax.make_jaxpr(looped)(x).jaxpr) == pytest.approx(100 * 400, rel=0.05)
    assert peak_bytes(jax.make_jaxpr(lambda w, x: jnp.outer(w, w) @ x)(x, x).jaxpr, weight_count=1) == 400


def test_a_batch_shrinks_with_the_memory_and_for_long_rows_and_wide_outputs(accelerator, monkeypatch):
    """On two layers of BERT-base's shape, traced but not run."""
    encoder = Transformer(lmjax.TransformerConfig(layers=2, max_length=4096), vocab_size=100)
    params = jax.eval_shape(encoder.init, jax.random.key(0), Inputs.blank())
    monkeypatch.setattr(ShardedForward, "dispatch", lambda *arguments: None)

    def tokens(gigabytes, length, output=lambda layers: layers[-1][:, 0]):
        accelerator(gigabytes)
        runner = JaxRunner(
            lambda params, inputs, execution: output(with_execution(encoder, execution).apply(params, inputs)), 4096
        )
        packed, _ = next(runner.run(params, [TokenSequence.from_ids([1] * length)] * (40_000 // length)))
        return packed.shape.rows * packed.shape.length

    assert tokens(16, 128) == 32_768
    assert 1024 <= tokens(2, 128) <= 8192
    assert tokens(16, 4096) <= 8192
    assert tokens(60, 128, lambda layers: layers[-1] @ jnp.ones((768, 30_000))) == 4096


@pytest.mark.parametrize("run", ["finetuned", "elmo"])
def test_an_accelerators_rows_give_the_values_of_each_text_alone(request, run, accelerator, dispatched):
    """The transformer's rows are then four times as long as its maximum length."""
    model = lmjax.load(request.getfixturevalue(run))
    texts = ["The goat and the barn." * (number % 4) for number in range(40)]
    inputs = model.inputs(texts)
    last = np.asarray(jax.jit(model.module.apply)({"params": model.params}, inputs)[-1])
    accelerator(80)
    dispatched.clear()  # of the run that made the model
    expected = [last[row, inputs.segments[row] > 0].mean(0) * bool(texts[row]) for row in range(40)]
    np.testing.assert_allclose(model.embed(texts), expected, atol=1e-5)
    assert set(dispatched) == {(4, 128)}


@pytest.mark.parametrize(
    "settings",
    [
        {"positions": "sinusoidal"},
        {"positions": "rotary", "local_window": 2, "global_every": 2},
        {"positions": "relative", "causal": True},
    ],
)
def test_a_row_may_be_longer_than_the_maximum_length_with_any_kind_of_positions(settings):
    config = lmjax.TransformerConfig(layers=2, width=8, heads=2, feed_forward=8, max_length=8, init_std=0.3, **settings)
    encoder = Transformer(config, vocab_size=20)
    texts = [TokenSequence.from_ids(ids) for ids in np.random.default_rng(0).integers(0, 20, (3, 8))]
    alone = PackedBatch(texts, [[0], [1], [2]], BatchShape(3, 8, 1)).inputs()
    together = PackedBatch(texts, [[0, 1, 2]], BatchShape(1, 64, 3)).inputs()

    @jax.jit
    def run(alone, together):
        expected, variables = encoder.init_with_output(jax.random.key(0), alone)
        return encoder.apply(variables, together)[-1], expected[-1]

    found, expected = run(alone, together)
    np.testing.assert_allclose(found[0, :24], expected.reshape(24, 8), atol=1e-5)


@pytest.mark.parametrize(("platform", "multiple"), [("gpu", 64), ("tpu", 128)])
def test_fine_tuning_rows_suit_the_platforms_kernel_and_give_the_same_loss(finetuned, platform, multiple):
    model = lmjax.load(finetuned)
    predictor = model._predictor
    texts = ["The goat." * (1 + number % 5) for number in range(24)]
    examples = [predictor.task.parse_input(text)._replace(label="sea") for text in texts]
    windows = [window for (window,) in predictor.featurize(examples, training=True)]
    config = lmjax.TrainConfig(batch_size=8, epochs=10)

    def objective(platform):
        return FinetuningObjective(
            predictor, windows, {}, model.weights, lmjax.FinetuneConfig(freeze=True, train=config), platform
        )

    def loss(objective):
        return np.array(jax.jit(objective.loss)(model.weights, objective.batch(7, 0), None)["task"])

    tuned = objective(platform)
    ((_, length),) = {tuned.batch(step, 0)["inputs"].ids.shape for step in range(30)}
    assert length % multiple == 0
    np.testing.assert_allclose(loss(tuned), loss(objective("cpu")), rtol=1e-5)


def test_all_hosts_go_by_the_device_with_the_least_free_memory(monkeypatch):
    def device(used):
        return SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 100, "bytes_in_use": used})

    monkeypatch.setattr("lmjax.training.hosts.all_gather", lambda own: [own, 55, 90])
    devices = [device(10), device(30)]
    assert free_bytes(SimpleNamespace(local_devices=devices, is_multi_process=False)) == 70
    assert free_bytes(SimpleNamespace(local_devices=devices, is_multi_process=True)) == 55
