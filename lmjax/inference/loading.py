"""`lmjax.load`, which makes a `Model` from the files of any supported format."""

from pathlib import Path

from lmjax.common.arrays import DTypeName
from lmjax.common.errors import require
from lmjax.inference.model import Model
from lmjax.inference.model_location import find_description_folder, local_model_path
from lmjax.inference.onnx_loading import is_onnx_folder, load_onnx_model
from lmjax.interop.hf.tokenizer import read_tokenizer
from lmjax.interop.sentence_transformers.listing import encoder_folder
from lmjax.tokenizers.tokenizer import Tokenizer


def load(model: str | Path, dtype: DTypeName = "float32") -> Model:
    """Loads a workdir or checkpoint, a saved model, a Hugging Face folder or name, ELMo's folder, or word vectors.

    A folder that was exported as ONNX is run by ONNX Runtime, and the others by JAX.
    `dtype` is that of the matrix products; the weights stay in float32.
    """
    return load_model(str(model), "model", dtype)


def load_model(name: str, field: str, dtype: DTypeName = "float32") -> Model:
    """Loads a model as `load` does. `field` is the setting that holds the name, for error messages."""
    require(dtype in ("float32", "bfloat16"), f"`dtype` must be float32 or bfloat16, as a string, not {dtype!r}.")
    path = local_model_path(name, field)
    if is_onnx_folder(path):
        return load_onnx_model(path, dtype)

    from lmjax.inference.jax_loading import load_jax_model  # It imports JAX, which an ONNX model does without.

    return load_jax_model(path, name, field, dtype)


def find_tokenizer(name: str, field: str) -> Tokenizer:
    """Loads the tokenizer in a file, or that of any folder or hub name that `load` takes."""
    path = local_model_path(name, field, weights=False)
    return read_tokenizer(find_description_folder(path) or encoder_folder(path))
