"""Running an exported graph without lmjax's runner."""

import numpy as np

from lmjax.interop.onnx.runtime import import_runtime


def run(path, **arrays):
    """Gives a graph those of the arrays that it declares, and returns its outputs by name."""
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    outputs = session.run(None, {value.name: arrays[value.name] for value in session.get_inputs()})
    return dict(zip([value.name for value in session.get_outputs()], outputs, strict=True))


def padded_inputs(model, texts):
    inputs = model.inputs(texts)
    fields = {"input_ids": inputs.ids, "attention_mask": inputs.segments, "token_type_ids": inputs.token_types}
    return {name: array.astype(np.int64) for name, array in fields.items()}
