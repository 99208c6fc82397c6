"""Counts the bytes that lmjax's programs move outside matrix products on one H100. It needs the cuda extra, and no GPU.

    python scripts/traffic.py [ROW ...] [--kernels=N]

Each ROW is one of accelerator.py's benchmarks. With --kernels, it lists the kernels that move the most. Those that
come from the same operation in different layers count as one.
"""

import argparse
import json
import re
import sys
from collections import Counter
from functools import partial
from typing import Any

import jax
from accelerator_parts.lmjax_sides import finetuning_objective, random_bert
from accelerator_parts.sizes import pretraining_config
from benchmarks.steps import random_batches

import lmjax
from lmjax.inference.jax_embedder import JaxEmbedder
from lmjax.training.forward import ShardedForward
from lmjax.training.memory import program_bytes
from lmjax.training.mesh import make_mesh
from lmjax.training.planning.hlo import parse_hlo
from lmjax.training.planning.topologies import Topology, find_topology
from lmjax.training.planning.traffic import Kernel, list_kernels
from lmjax.training.sharding import replicated_sharding
from lmjax.training.stepper_choice import make_stepper

Program = tuple[jax.stages.Compiled, int]
"""A compiled program, and the tokens that it takes at once."""


def training_step(objective: Any, train: lmjax.TrainConfig, gpu: Topology) -> Program:
    stepper = make_stepper(objective, train, gpu.devices)
    batch = objective.batch(0, 0.0)
    return stepper.compile_within(stepper.batch_shapes(batch), gpu.usable_memory).program, int(batch["tokens"].sum())


def pretraining(preset: str, length: int, gpu: Topology) -> Program:
    config = pretraining_config(preset, length, "cuda")
    objective, _ = random_batches(config, config.dtype, 0)
    return training_step(objective, config.train, gpu)


def finetuning(gpu: Topology) -> Program:
    return training_step(*finetuning_objective(random_bert("cuda"), "cuda"), gpu)


def embedding(gpu: Topology) -> Program:
    model = random_bert("cuda")
    sharding = replicated_sharding(make_mesh(1, gpu.devices))
    params = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), model.params)
    inputs = lmjax.Inputs.blank(rows=64, length=512)
    embedder = JaxEmbedder(model.module, model.tokenizer)
    traced = ShardedForward(embedder.embed_rows).trace({"encoder": params}, inputs, embedder.plan())
    return traced.lower().compile(), inputs.ids.size


ROWS = {
    f"{preset}_{length}": partial(pretraining, preset, length)
    for length in (128, 512)
    for preset in ("fast_base", "bert_base")
} | {"finetune": finetuning, "embed": embedding}


def describe(kernel: Kernel) -> str:
    """Names a kernel by its kind, its results' shapes and the JAX operation that it came from."""
    instruction = kernel.instruction
    kind = re.sub(r"\.\d+", "", instruction.name)
    operation = instruction.attribute(r'op_name="([^"]*)"') or ""
    return f"{kind} {sorted({result.shape for result in instruction.results})} {operation}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all: {', '.join(ROWS)}")
    parser.add_argument("--kernels", type=int, default=0, help="how many kernels to list for each row")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    jax.config.update("jax_platforms", "cpu")
    gpu = find_topology("h100-1")
    if gpu.simulated_platform:
        sys.exit("This needs the GPU's compiler: pip install -e '.[cuda]'")
    for name in options.rows or ROWS:
        program, tokens = ROWS[name](gpu)
        traffic: Counter[str] = Counter()
        for kernel in list_kernels(parse_hlo(program.as_text())):
            traffic[describe(kernel)] += kernel.bytes
        for description, size in traffic.most_common(options.kernels):
            print(f"{size / tokens / 1e3:8.1f} kB a token  {description}")
        figures = {"megabytes_per_token": traffic.total() / tokens / 1e6, "gibibytes": program_bytes(program) / 2**30}
        print(
            json.dumps({"row": name, "tokens": tokens} | {key: round(x, 2) for key, x in figures.items()}), flush=True
        )


if __name__ == "__main__":
    main()
