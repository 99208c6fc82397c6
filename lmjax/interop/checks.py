"""The checks that every model's files must pass, whichever library wrote them."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from lmjax.common.errors import require
from lmjax.config.validation import check_type, field_types, union_members
from lmjax.io import limits

_LIMIT_BY_FIELD = {"layers": "layers", "decoder_layers": "layers", "highways": "layers", "vocab_size": "vocabulary"}
"""The limit that applies to a field. Any other whole number is held to the limit "dimension"."""


def check_sizes(config: Any, where: object) -> None:
    """Refuses a dataclass, filled from the file `where`, if a size in it is beyond the limits of `lmjax.io.limits`."""
    for name, hint in field_types(type(config)).items():
        value = getattr(config, name)
        _check_size(name, value, hint, where)
        if is_dataclass(value):
            check_sizes(value, where)
        elif isinstance(value, tuple):
            for item in filter(is_dataclass, value):
                check_sizes(item, where)


def check_setting(name: str, value: Any, hint: Any, where: object) -> None:
    """Refuses a value from the file `where` if it is not of the type `hint`, or is a size beyond the limits."""
    check_type(name, value, hint, where)
    _check_size(name, value, hint, where)


def check_finite(tensors: Mapping[str, np.ndarray], where: object) -> None:
    """Refuses tensors that hold NaN or infinity."""
    for name, tensor in tensors.items():
        require(
            np.isfinite(tensor).all(),
            f"{where}: the tensor {name} holds NaN or infinity. The file is damaged, or the model's training diverged.",
        )


def _check_size(name: str, value: Any, hint: Any, where: object) -> None:
    if hint == tuple[int, ...]:  # Each item is a layer's size.
        limits.check("layers", len(value), where, f"the number of {name}")
        limits.check("dimension", abs(max(value, default=0)), where, name)
    elif int in union_members(hint) and isinstance(value, int):
        limits.check(_LIMIT_BY_FIELD.get(name, "dimension"), abs(value), where, name)
