"""Compares an export's model.onnx, which other libraries run, with the model. `export_check.py` runs packed.onnx."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from lmjax.commands.export_examples import CheckData
from lmjax.data.batching.packing import BatchShape, PackedBatch
from lmjax.inference.model import Model, backend_of
from lmjax.inference.onnx_programs import ExportedModel
from lmjax.inference.texts import tokenize_texts
from lmjax.interop.onnx.folder import PADDED_FILE, read_graph
from lmjax.interop.onnx.runtime import Session
from lmjax.io.workers import core_count
from lmjax.tokenizers.encoding import TokenSequence

_NUM_EXAMPLES = 8


def padded_graph_error(source: Model, folder: Path, data: CheckData) -> float:
    """Returns the root mean square of the differences in one padded batch, over that of the model's outputs."""
    program = ExportedModel(source.description, source.tokenizer).padded_program()
    arrays = _padded_arrays(source, data)
    arrays = {name: arrays[name].astype(graph_input.dtype) for name, graph_input in program.inputs.items()}
    expected = jax.device_get(jax.jit(program.function)(source.weights, arrays))
    found = Session(read_graph(folder / PADDED_FILE), str(folder / PADDED_FILE), core_count()).run(arrays)

    is_text = arrays["attention_mask"] > 0
    errors = []
    for name in expected.keys() - {"last_hidden_state"}:  # The other outputs are computed from it.
        is_compared = is_text if expected[name].shape[:2] == is_text.shape else ...
        differences = (found[name] - expected[name])[is_compared]
        smallest_size = 1e-6 if name == "sentence_embedding" else 1  # Logits near 0 would make any error look large.
        size = max(_root_mean_square(expected[name][is_compared]), smallest_size)
        errors.append(_root_mean_square(differences) / size)
    return max(errors)


def _padded_arrays(source: Model, data: CheckData) -> dict[str, Any]:
    """Returns the first examples, one to a row, under the names of all the inputs that model.onnx may have."""
    examples = data.examples[:_NUM_EXAMPLES]
    features = {}
    if data.head:
        predictor = backend_of(source).predictor(data.head)
        windows = [windows[0] for windows in predictor.featurize(examples) if windows]
        packed = _one_to_a_row([window.text for window in windows])
        head_inputs = predictor.task.head_inputs
        features = dict(packed.pack_values([window.features for window in windows], head_inputs).token)
    else:
        texts = [example.texts[0] for example in examples]
        packed = _one_to_a_row(tokenize_texts(source.tokenizer, texts, min(source.config.max_length, 512)))
    inputs = packed.inputs()
    return {
        "input_ids": inputs.ids,
        "attention_mask": inputs.segments,
        "token_type_ids": inputs.token_types,
        "cases": inputs.cases,
        "spellings": inputs.spellings,
        **{f"features/{name}": feature for name, feature in features.items()},
    }


def _one_to_a_row(texts: list[TokenSequence]) -> PackedBatch:
    shape = BatchShape(rows=len(texts), length=max(len(text.ids) for text in texts), slots=1)
    return PackedBatch(texts, [[index] for index in range(len(texts))], shape)


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))
