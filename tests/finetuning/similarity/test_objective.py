from pathlib import Path

import jax
import numpy as np
import pytest

import lmjax
from lmjax.nn.execution import DEFAULT_EXECUTION
from lmjax.training.step import compute_gradients
from lmjax.training.stepper_choice import make_stepper
from tests.finetuning.similarity.support import WORDS, config_for, objective_for, question_rows
from tests.support import result_of, start, write_rows

NO_MINING = {"dropout": 0.0, "hard_negatives": 0, "train.batch_size": 8}


def first_step(objective, accumulation=1):
    """Returns the first batch's examples, its mean loss, and the gradient of the embeddings' layer norm."""
    stepper = make_stepper(objective, lmjax.TrainConfig(accumulation=accumulation, learning_rate=1.0))
    batch, _ = stepper.load_batch(0, 0)
    compute = jax.jit(lambda params, batch: compute_gradients(objective, params, batch, None, (), DEFAULT_EXECUTION))
    grads, losses, _ = compute(objective.init(), batch.micro_batches)
    total, weight = losses["task"]
    return objective.examples_at(0), float(total / weight), grads["encoder"]["embeddings"]["norm"]["scale"]


def reference_step(folder, make_loss, columns, labels=None):
    import sentence_transformers
    import torch

    model = sentence_transformers.SentenceTransformer(str(folder), device="cpu").eval()
    loss = make_loss(model)([model.preprocess(list(texts)) for texts in columns], torch.tensor(labels or []))
    loss.backward()
    return loss.item(), model[0].auto_model.embeddings.LayerNorm.weight.grad.numpy()


@pytest.mark.parametrize("accumulation", [1, 3])
def test_triplets_with_matryoshka_have_the_loss_and_gradient_of_sentence_transformers(embedder, tmp_path, accumulation):
    from sentence_transformers.sentence_transformer import losses

    rows = [[*row, f"{row[1]} and the {WORDS[number % 18]}"] for number, row in enumerate(question_rows())]
    table = write_rows(tmp_path / "triplets.csv", [["anchor", "positive", "negative"], *rows])
    objective = objective_for(config_for(embedder, table, NO_MINING | {"dimensions": (8, 4)}))
    examples, loss, gradient = first_step(objective, accumulation)

    def make_loss(model):
        return losses.MatryoshkaLoss(
            model, losses.MultipleNegativesRankingLoss(model), [16, 8, 4], [0.75, 1 / 8, 1 / 8]
        )

    columns = zip(*([*example.queries, *example.documents] for example in examples), strict=True)
    expected_loss, expected_gradient = reference_step(embedder, make_loss, columns)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4)


def test_scored_pairs_have_the_cosent_loss_of_sentence_transformers(embedder, tmp_path):
    from sentence_transformers.sentence_transformer import losses

    rows = [[*row, number % 5 + 0.5] for number, row in enumerate(question_rows())]
    table = write_rows(tmp_path / "scored.csv", [["sentence1", "sentence2", "score"], *rows])
    examples, loss, gradient = first_step(objective_for(config_for(embedder, table, NO_MINING)))

    columns = zip(*([*example.queries, *example.documents] for example in examples), strict=True)
    scores = [example.targets.item() for example in examples]
    expected_loss, expected_gradient = reference_step(embedder, losses.CoSENTLoss, columns, scores)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4)


def test_a_query_meets_none_of_its_other_positives_and_duplicates_as_a_negative(embedder, tmp_path):
    rows = [["goat", "barn"], ["Goat ", "meadow"], ["whale", "BARN"], ["comet", "goat"], ["pilot", "cloud"]]
    table = write_rows(tmp_path / "train.csv", [["text", "text_pair"], *rows])
    dev = write_rows(tmp_path / "dev.csv", [["text", "text_pair"], ["storm", "island"]])
    objective = objective_for(config_for(embedder, table, NO_MINING | {"eval_data": str(dev)}))
    batch = objective.batch(0, 0)

    examples = objective.examples_at(0)
    documents = [example.documents[0] for example in examples]
    negatives = {}
    for row, example in enumerate(examples):
        columns = np.flatnonzero(batch["mask"][row] & (batch["targets"][row] == 0))
        negatives[example.queries[0]] = {documents[column] for column in columns}
    assert negatives["goat"] == negatives["Goat"] == {"cloud"}
    assert negatives["whale"] == {"meadow", "goat", "cloud"}
    assert negatives["pilot"] == {"barn", "meadow", "BARN", "goat"}


def test_each_epoch_has_every_pair_once_and_draws_its_own_negatives(embedder, questions):
    objective = objective_for(config_for(embedder, questions, {"retriever": "bm25", "train.epochs": 2}))
    epochs = []
    for first_step in (0, objective.steps_per_epoch):
        steps = range(first_step, first_step + objective.steps_per_epoch)
        examples = [example for step in steps for example in objective.examples_at(step)]
        epochs.append({example.queries[0]: example.documents for example in examples})
        assert len(examples) == len(epochs[-1]) == 138
    assert epochs[0] != epochs[1]


@pytest.mark.slow
def test_the_gradient_with_dropout_is_the_same_on_any_devices_and_micro_batches(embedder, questions):
    whole, split = result_of(start(Path(__file__).with_name("caching_journey.py"), embedder, questions, devices=3))
    assert np.abs(whole).max() > 0.01
    np.testing.assert_allclose(split, whole, rtol=1e-3, atol=1e-5 * np.abs(whole).max())


def test_with_gradient_caching_a_larger_batch_needs_little_more_memory(embedder, tmp_path):
    rows = [[" ".join([question] * 10), " ".join([answer] * 17)] for question, answer in question_rows()]
    table = write_rows(tmp_path / "long.csv", [["question", "answer"], *rows])

    def temporary_bytes(batch_size, accumulation):
        changes = NO_MINING | {"train.batch_size": batch_size, "train.accumulation": accumulation}
        objective = objective_for(config_for(embedder, table, changes))
        stepper = make_stepper(objective, objective.config.train)
        program = stepper.trace(stepper.batch_shapes(objective.batch(0, 0))).lower().compile()
        return program.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(128, 8) < 1.5 * temporary_bytes(16, 1)
