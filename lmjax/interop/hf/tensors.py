"""Where each of our tensors lies among a Hugging Face model's, and in what form."""

import re
from typing import NamedTuple

import numpy as np

from lmjax.interop.hf.families import FAMILIES
from lmjax.models.transformer_config import FamilyName, TransformerConfig

_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}


class Link(NamedTuple):
    name: str
    in_body: bool
    transposed: bool
    part: int
    parts: int
    """Their tensor holds this many of ours side by side."""
    scale: float
    """Ours over theirs. T5 does not divide attention's logits by the root of a head's size, so our queries make up."""
    skipped: int
    """Their first rows, which no token reads."""

    def their_shape(self, ours: tuple[int, ...]) -> tuple[int, ...]:
        shape = (ours[0] + self.skipped, *ours[1:])
        shape = (*shape[:-1], shape[-1] * self.parts)
        return shape[::-1] if self.transposed else shape

    def read(self, theirs: np.ndarray) -> np.ndarray:
        part = np.split((theirs.T if self.transposed else theirs)[self.skipped :], self.parts, axis=-1)[self.part]
        ours = np.ascontiguousarray(part, np.float32)
        return ours if self.scale == 1 else ours * np.float32(self.scale)

    def write(self, parts: list[np.ndarray]) -> np.ndarray:
        whole = np.concatenate(parts, axis=-1) / np.float32(self.scale)
        whole = np.concatenate([np.zeros((self.skipped, *whole.shape[1:]), np.float32), whole])
        return np.ascontiguousarray(whole.T if self.transposed else whole)


def link(ours: str, name: FamilyName, config: TransformerConfig, first_position: int = 0) -> Link | None:
    """None if the family has no such tensor."""
    family, pattern = FAMILIES[name], re.sub(r"\d+", "#", ours)
    (layer, _, leaf), names = pattern.rpartition("/"), {**family.body, **family.heads}
    key = layer if layer in names else pattern
    if key not in names:
        return None
    theirs, _, share = names[key].replace("#", "".join(re.findall(r"\d+", ours))).partition(":")
    theirs += "_0" * (config.gated and theirs.endswith(".wi")) + (f".{_LEAVES[leaf]}" if key == layer else "")
    part, parts = map(int, (share or "0/1").split("/"))
    in_body = key in family.body
    return Link(
        theirs,
        in_body,
        leaf == "kernel" and not (name == "gpt2" and in_body),
        part,
        parts,
        config.head_dim**0.5 if name == "t5" and layer.endswith("query") else 1.0,
        first_position * (leaf == "positions"),
    )
