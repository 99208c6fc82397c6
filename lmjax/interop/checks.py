"""What every model's files must pass, whoever wrote them."""

import math
import re
import reprlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np

from lmjax.common.errors import require
from lmjax.config.validation import has_type
from lmjax.io import limits
from lmjax.io.model_files import read_json, referenced_path

_LIMITS = {"layers": "layers", "decoder_layers": "layers", "highways": "layers", "vocab_size": "vocabulary"}


def check_settings(settings: Any, where: object) -> None:
    """Each field of a dataclass that was filled from a file has its declared type, and a size within the limits."""
    for field in fields(settings):
        value = getattr(settings, field.name)
        if is_dataclass(value):
            check_settings(value, where)
            continue
        check_setting(field.name, value, field.type, where)
        if isinstance(value, tuple):
            for item in filter(is_dataclass, value):
                check_settings(item, where)


def check_setting(name: str, value: Any, hint: Any, where: object) -> None:
    require(has_type(value, hint), f"{where}: {name} cannot be {reprlib.repr(value)}.")
    if hint == tuple[int, ...]:  # each is a layer's size
        limits.check("layers", len(value), where, f"the number of {name}")
        value = max(value, default=0)
    if hint is int or int in get_args(hint):
        limits.check(_LIMITS.get(name, "dimension"), abs(value or 0), where, name)


def check_finite(tensors: Mapping[str, np.ndarray], where: object) -> None:
    for name, tensor in tensors.items():
        require(
            np.isfinite(tensor).all(),
            f"{where}: the tensor {name} holds NaN or infinity. The file is damaged, or the model's training diverged.",
        )


def check_orbax_names(folder: Path) -> None:
    """Orbax makes paths of the names in its metadata, and its manifest names the other files."""
    listing = folder / "_METADATA"
    for entry in read_json(listing)["tree_metadata"].values():
        for key in entry["key_metadata"]:
            require(re.fullmatch(r"[\w-]+", key["key"]), f"{listing} has {key['key']!r:.80} for a tensor's name.")
    for path in folder.rglob("*"):
        referenced_path(listing, str(path.relative_to(folder)))


def check_orbax_shapes(tree: Any, folder: Path) -> None:
    """Whatever the files lack of a declared shape would be filled with zeros."""
    declared = sum(
        max(math.prod(x.shape), math.prod(x.storage.chunk_shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree)
    )
    limits.check_unpacked(declared, sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()), folder)
