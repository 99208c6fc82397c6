"""The names of activation functions in transformers and in `TransformerConfig`."""

from lmjax.common.errors import require
from lmjax.models.transformer_config import Activation

_TO_HF: dict[Activation, str] = {"gelu": "gelu", "gelu_tanh": "gelu_new", "relu": "relu", "silu": "silu"}
_FROM_HF: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_python": "gelu",
    "swish": "silu",
}


def activation_from_hf(name: str, key: str) -> Activation:
    """Returns lmjax's name for the activation that config.json states under `key`."""
    require(name in _FROM_HF, f"the activation {name!r:.80} in {key} is not one of {', '.join(_FROM_HF)}")
    return _FROM_HF[name]


def activation_to_hf(activation: Activation) -> str:
    """Returns transformers' name for an activation."""
    return _TO_HF[activation]
