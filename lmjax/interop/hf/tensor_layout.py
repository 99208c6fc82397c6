"""How one of lmjax's parameters is stored among a transformers model's tensors."""

from dataclasses import dataclass

import numpy as np

Tensors = dict[str, np.ndarray]
"""A transformers model's tensors, by their names without the base model's prefix."""


@dataclass(frozen=True)
class TensorLayout:
    """The name of the tensor that holds a parameter, and the steps that convert between the two."""

    name: str
    in_base_model: bool
    """Whether a class with a head puts the base model's prefix, such as "bert.", before the name."""
    transposed: bool = False
    """Whether the tensor is `[out, in]`, as in torch.nn.Linear. A Flax kernel is `[in, out]`."""
    part: int = 0
    num_parts: int = 1
    """The tensor holds this many parameters side by side along its outputs, of which this one is number `part`."""
    scale: float = 1.0
    """The parameter is the tensor times this factor."""
    skipped_rows: int = 0
    """The tensor starts with this many rows that the model never reads, and that the parameter lacks."""

    def hf_shape(self, param_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Returns the shape that the tensor must have."""
        shape = list(param_shape)
        shape[0] += self.skipped_rows
        shape[-1] *= self.num_parts
        if self.transposed:
            shape.reverse()
        return tuple(shape)

    def to_param(self, tensor: np.ndarray) -> np.ndarray:
        """Returns the parameter in float32."""
        if self.transposed:
            tensor = tensor.T
        parts = np.split(tensor[self.skipped_rows :], self.num_parts, axis=-1)
        param = np.ascontiguousarray(parts[self.part], np.float32)
        if self.scale == 1:
            return param
        return param * np.float32(self.scale)

    def to_tensor(self, params: list[np.ndarray]) -> np.ndarray:
        """Returns the tensor, given all `num_parts` parameters that it holds, in order."""
        tensor = np.concatenate(params, axis=-1) / np.float32(self.scale)
        unused_rows = np.zeros((self.skipped_rows, *tensor.shape[1:]), np.float32)
        tensor = np.concatenate([unused_rows, tensor])
        if self.transposed:
            tensor = tensor.T
        return np.ascontiguousarray(tensor)
