"""In fp32, with the same weights and batch, lmjax computes what transformers does."""

import jax
import numpy as np
import pytest

import lmjax
from lmjax.common.arrays import Inputs
from lmjax.interop.hf.families import FAMILIES
from lmjax.models.pretraining_heads import MaskedLanguageModel
from lmjax.models.weights import ParameterSpec
from lmjax.pretraining.objectives.masked_lm import MaskedLM
from lmjax.pretraining.objectives.transformer_objective import TokenizedCorpus
from lmjax.training.mesh import make_mesh
from lmjax.training.optimizers import schedule_factor
from lmjax.training.step import GradientStepper, compute_gradients
from tests.support import numbered_tokenizer, stream_of, tensors

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TOLERANCE = 1e-4
VOCAB = 700


def randomised(model):
    """Moves biases and norms off their neutral values, so that a swapped or lost one shows."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


@pytest.fixture
def pair(tmp_path):
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
    config = transformers.BertConfig(
        vocab_size=VOCAB, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **shape
    )
    reference = randomised(transformers.BertForPreTraining(config))
    reference.save_pretrained(tmp_path)
    tokenizer = numbered_tokenizer(tmp_path, VOCAB)
    model = lmjax.load(tmp_path)
    stream = stream_of([90, 30, 140, 25, 60, 200, 45])
    corpus = TokenizedCorpus(tokenizer, [stream], [stream], lambda _: 32, batch_size=6, eval_rows=8)
    return MaskedLM(lmjax.MaskedLMConfig(), model.module, corpus, 0, model.weights), model, reference


def unpacked(batch):
    """Our packed batch as transformers takes it: one padded row for each segment."""
    ids, segments, _, types, *_ = batch["inputs"]
    labels, is_random = np.full(ids.shape, -100), np.full(ids.shape, -100)
    for row in range(len(ids)):
        used, paired = batch["weights"][row] > 0, batch["pair_weights"][row] > 0
        labels[row, batch["columns"][row, used]] = batch["targets"][row, used]
        is_random[row, batch["pair_columns"][row, paired]] = batch["pair_targets"][row, paired]
    places = [(row, segments[row] == n) for row in range(len(ids)) for n in range(1, segments[row].max() + 1)]

    def padded(field, value):
        rows = [torch.tensor(field[row, columns], dtype=torch.long) for row, columns in places]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=value)

    arguments = {"input_ids": padded(ids, 0), "token_type_ids": padded(types, 0), "labels": padded(labels, -100)}
    arguments |= {"attention_mask": padded(np.ones_like(ids), 0), "next_sentence_label": padded(is_random, -100)[:, 0]}
    return arguments, places


def assert_matches(ours, reference, part=lambda parameter: parameter):
    theirs = {name.removeprefix("bert."): part(p).detach().numpy() for name, p in reference.named_parameters()}
    for name, tensor in tensors(ours).items():
        expected = theirs.pop(FAMILIES["bert"].tensor_layout(name, lmjax.TransformerConfig(), {}).name)
        expected = expected.T if name.endswith("kernel") else expected
        np.testing.assert_allclose(tensor, expected, atol=TOLERANCE, rtol=0, err_msg=name)
    assert not theirs


def test_hidden_states_losses_and_gradients_match(pair):
    objective, model, reference = pair
    batch = objective.batch(0, 0.0)
    arguments, places = unpacked(batch)
    assert len(places) > len(batch["tokens"]), "some row must be packed"
    output = reference(**arguments, output_hidden_states=True)
    output.loss.backward()

    layers = jax.jit(model.module.apply)({"params": model.params}, batch["inputs"])
    for layer, expected in zip(layers, output.hidden_states, strict=True):
        found = np.concatenate([np.asarray(layer)[row, columns] for row, columns in places])
        np.testing.assert_allclose(found, expected[arguments["attention_mask"] > 0].detach(), atol=TOLERANCE, rtol=0)

    one_part = jax.tree.map(lambda x: x[None], batch)
    grads, terms, _ = jax.jit(lambda params: compute_gradients(objective, params, one_part, None))(model.weights)
    cross_entropy = torch.nn.functional.cross_entropy
    expected = {
        "masked_lm": cross_entropy(output.prediction_logits.flatten(0, 1), arguments["labels"].flatten()).item(),
        "next_sentence": cross_entropy(output.seq_relationship_logits, arguments["next_sentence_label"]).item(),
    }
    losses = {name: float(total / weight) for name, (total, weight) in terms.items()}
    assert losses == pytest.approx(expected, abs=TOLERANCE)
    assert_matches(grads, reference, lambda parameter: parameter.grad)


def test_weights_match_after_ten_adamw_steps(pair):
    objective, model, reference = pair
    config = lmjax.TrainConfig(steps=10, batch_size=6, learning_rate=2e-3, warmup=0.0, weight_decay=0.3)
    decayed = [p for name, p in reference.named_parameters() if "LayerNorm" not in name and "bias" not in name]
    others = [p for name, p in reference.named_parameters() if "LayerNorm" in name or "bias" in name]
    groups = [{"params": decayed, "weight_decay": 0.3}, {"params": others, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, lr=2e-3, eps=1e-6)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, 10)
    stepper = GradientStepper(objective, config, make_mesh())
    state = stepper.init()
    for step in range(10):
        batch = objective.batch(step, step / 10)
        state, _ = stepper(state, stepper.put_batch(batch, step), schedule_factor(config, step, 10))
        reference(**unpacked(batch)[0]).loss.backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    assert_matches(state.params, reference)
    moved = np.abs(state.params["pooler"]["kernel"] - model.weights["pooler"]["kernel"]).max()
    assert moved > 50 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "layers", "width", "millions"),
    [
        ("bert_tiny", 2, 128, 4),
        ("bert_mini", 4, 256, 11),
        ("bert_small", 4, 512, 29),
        ("bert_base", 12, 768, 110),
        ("bert_large", 24, 1024, 336),
    ],
)
def test_presets_have_as_many_parameters_as_in_transformers(name, layers, width, millions):
    config, columns = lmjax.preset(name), np.zeros((1, 1), np.int32)
    module = MaskedLanguageModel(config.model, vocab_size=config.tokenizer.vocab_size)
    count = sum(x.size for x in jax.tree.leaves(ParameterSpec(module, Inputs.blank(), columns, columns).shapes))
    with torch.device("meta"):
        shape = {"num_hidden_layers": layers, "num_attention_heads": width // 64, "intermediate_size": 4 * width}
        reference = transformers.BertForPreTraining(transformers.BertConfig(hidden_size=width, **shape))
    assert (count, config.model.heads) == (reference.num_parameters(), width // 64)
    assert round(count / 1e6) == millions
