"""lmjax's side of each timed row. Each function sets the work up, and gives the turn that does it."""

import csv
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from benchmarks.settings import start_jax
from benchmarks.steps import Steps, random_batches
from benchmarks.turns import Turn, timed

import lmjax
from accelerator_parts import text
from accelerator_parts.kernels import require_fused
from accelerator_parts.sizes import SIZES, pretraining_config, sized_preset
from lmjax.finetuning.initial_model import build_initial_model
from lmjax.finetuning.objective import FinetuningObjective
from lmjax.finetuning.plan import make_plan
from lmjax.finetuning.source_model import SourceModel
from lmjax.finetuning.splits import read_splits
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.weights import ParameterSpec
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.training.chips import find_chip


def pretraining(device: str, preset: str, length: int) -> Turn:
    start_jax(device)
    config = pretraining_config(preset, length, device)
    objective, batches = random_batches(config, config.dtype, SIZES[device].steps)
    return Steps(objective, config.train, batches)


def finetuning(device: str) -> Turn:
    """The steps of `lmjax finetune --task=classify` on BERT-base, over one epoch."""
    start_jax(device)
    objective, train = finetuning_objective(random_bert(device), device)
    return Steps(objective, train, [objective.batch(step, 0.0) for step in range(SIZES[device].steps)])


def finetuning_objective(model: lmjax.Model, device: str) -> tuple[FinetuningObjective, lmjax.TrainConfig]:
    """A classifier on generated texts, with its batches shaped for that device."""
    train = lmjax.TrainConfig(epochs=1, batch_size=text.FINETUNING_BATCH, learning_rate=text.FINETUNING_RATE)
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table.csv")
        with table.open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *text.labelled_texts(model.tokenizer.vocab_size, device)])
        config = lmjax.FinetuneConfig(model="bert", task="classify", data=str(table), eval_data=str(table), train=train)
        splits = read_splits(config)
    source = SourceModel(model)
    plan = make_plan(config, source.summary, splits.summary)
    initial = build_initial_model(plan, source, splits.train)
    predictor = initial.predictor(model.dtype)
    windows = [window for group in predictor.featurize(list(splits.train), training=True) for window in group]
    platform = "gpu" if device == "cuda" else device
    return FinetuningObjective(predictor, windows, {}, initial.weights, plan.config, platform), train


def embedding(device: str) -> Turn:
    """`Model.embed` on BERT-base, tokenizing included."""
    start_jax(device)
    model = random_bert(device)
    texts = text.paragraphs(model.tokenizer.vocab_size, device)
    lengths = np.array([len(paragraph.split()) + 2 for paragraph in texts])
    tokens = int(lengths.sum())
    shape = model.config
    weights_in_layer = 4 * shape.width**2 + 2 * shape.width * shape.feed_forward
    flops = shape.layers * (2 * weights_in_layer * tokens + 4 * shape.width * int(np.square(lengths).sum()))

    def turn() -> dict[str, Any]:
        if not np.isfinite(model.embed(texts, "mean")).all():
            raise FloatingPointError("Some vectors are not finite.")
        return {"amount": tokens, "flops_per_token": flops / tokens}

    return turn


def warm_up(turn: Turn) -> None:
    """Compiles. Training takes no step yet, because JAX never gives back the memory of its activations."""
    if isinstance(turn, Steps):
        turn.prepare()
    else:
        turn()


def timed_on_chip(turn: Turn) -> dict[str, Any]:
    """Times a turn, and adds a known chip's peak. On a GPU, training without the fused kernel is an error."""
    figures = timed(turn)
    if chip := find_chip(jax.devices()[0].device_kind):
        figures["peak_teraflops"] = chip.teraflops
    if "attention" in figures and jax.default_backend() == "gpu":
        figures |= require_fused(figures["attention"])
    return figures


def random_bert(device: str) -> lmjax.Model:
    """BERT-base with fresh weights, or for a CPU a tiny one."""
    config = sized_preset("bert_base", device)
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = load_tokenizer(text.write_vocabulary(Path(folder), config.tokenizer.vocab_size))
    description = ModelDescription(config.model, tokenizer.vocab_size)
    dtype: Any = SIZES[device].dtype
    random = np.random.default_rng(0)

    def fresh(path: Any, like: jax.ShapeDtypeStruct) -> np.ndarray:
        """It is drawn on the host, since Flax's initialisers would take long to compile."""
        mean = 1.0 if path[-1].key == "scale" else 0.0
        return mean + config.model.init_std * random.standard_normal(like.shape, np.float32)

    shapes = ParameterSpec(description.build_encoder(dtype), lmjax.Inputs.blank()).shapes
    return lmjax.Model(description, tokenizer, {"encoder": jax.tree.map_with_path(fresh, shapes)}, dtype)
