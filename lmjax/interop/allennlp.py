"""AllenNLP's and bilm-tf's ELMo files: options as JSON, and weights as HDF5."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from lmjax.common.arrays import Inputs, Params
from lmjax.common.errors import UserError, require
from lmjax.data.files import open_binary, open_seekable, stored_size
from lmjax.data.text_files import read_whole_text
from lmjax.interop.checks import check_finite, check_settings
from lmjax.io import limits
from lmjax.io.json_text import parse_json
from lmjax.io.storage import write_json
from lmjax.models.elmo import CHARACTERS, DIRECTIONS, Elmo, ElmoConfig
from lmjax.models.weights import ParameterSpec

ELMO_FILES = ("options.json", "weights.hdf5")
_HDF5, _MOST_OPTIONS = b"\x89HDF\r\n\x1a\n", 1 << 16
_OPTIONS = {
    "characters": "char_cnn/max_characters_per_token",
    "character_width": "char_cnn/embedding/dim",
    "activation": "char_cnn/activation",
    "highways": "char_cnn/n_highway",
    "projection": "lstm/projection_dim",
    "cells": "lstm/dim",
    "layers": "lstm/n_layers",
    "cell_clip": "lstm/cell_clip",
    "projection_clip": "lstm/proj_clip",
    "residual": "lstm/use_skip_connections",
}


class _Tensor(NamedTuple):
    """One of the file's, as the rows of some of ours."""

    ours: list[str]
    gates: bool = False
    """TensorFlow's candidate comes before its forget gate."""
    wrapped: bool = False
    """It has a first axis of one."""

    def join(self, tensors: Params) -> np.ndarray:
        whole = self._reordered(np.concatenate([tensors[name] for name in self.ours]))
        return whole[None] if self.wrapped else whole

    def shape(self, shapes: Params) -> tuple[int, ...]:
        rows, *rest = shapes[self.ours[0]].shape
        return (1,) * self.wrapped + (rows * len(self.ours), *rest)

    def split(self, whole: np.ndarray) -> Params:
        parts = np.split(self._reordered(whole[0] if self.wrapped else whole), len(self.ours))
        return dict(zip(self.ours, parts, strict=True))

    def _reordered(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(*x.shape[:-1], 4, -1)[..., [0, 2, 1, 3], :].reshape(x.shape) if self.gates else x


def _tensors(config: ElmoConfig) -> dict[str, _Tensor]:
    tensors = {"char_embed": _Tensor(["characters/bytes"])}
    for n in range(len(config.filters)):
        tensors[f"CNN/W_cnn_{n}"] = _Tensor([f"characters/kernel_{n}"], wrapped=True)
        tensors[f"CNN/b_cnn_{n}"] = _Tensor([f"characters/bias_{n}"])
    dense = {"CNN_proj/{}_proj": "projection"}
    for n in range(config.highways):
        dense |= {f"CNN_high_{n}/{{}}_carry": f"gate_{n}", f"CNN_high_{n}/{{}}_transform": f"transform_{n}"}
    for theirs, ours in dense.items():
        tensors[theirs.format("W")] = _Tensor([f"characters/{ours}/kernel"])
        tensors[theirs.format("b")] = _Tensor([f"characters/{ours}/bias"])
    for way, n in np.ndindex(2, config.layers):
        theirs, ours = f"RNN_{way}/RNN/MultiRNNCell/Cell{n}/LSTMCell", f"{DIRECTIONS[way]}_{n}"
        tensors[f"{theirs}/W_0"] = _Tensor([f"{ours}/input/kernel", f"{ours}/recurrent"], gates=True)
        tensors[f"{theirs}/B"] = _Tensor([f"{ours}/input/bias"], gates=True)
        tensors[f"{theirs}/W_P_0"] = _Tensor([f"{ours}/projection"])
    return tensors


def import_elmo(folder: Path) -> tuple[ElmoConfig, Params] | None:
    """The encoder, or None if the folder holds neither of its files. They are known by their content."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    faults: list[UserError] = []

    def those(fits: Callable[[Path], bool]) -> Iterator[Path]:
        for path in files:
            try:
                yield from [path] if fits(path) else []
            except UserError as fault:
                faults.append(fault)

    options = list(those(_holds_options))
    if not options and (folder / "config.json").exists():
        return None
    weights = list(those(_holds_weights))
    if faults and not (options and weights):  # A file that cannot be read matters only if it may be one of the two.
        raise faults[0]
    if not (options or weights):
        return None
    for found, kind in ((options, "options (JSON with `char_cnn`)"), (weights, "weights (HDF5 with `char_embed`)")):
        named = " and ".join(path.name for path in found) or "none"
        require(len(found) == 1, f"{folder} must hold one file of ELMo's {kind}, and holds {named}.")
    config = read_options(options[0])
    return config, _read_weights(weights[0], config, options[0].name)


def export_elmo(folder: Path, config: ElmoConfig, params: Params) -> None:
    import h5py

    ours = flatten_dict(jax.device_get(params), sep="/")
    stored = io.BytesIO()  # HDF5 crashes its process when a write fails
    with h5py.File(stored, "w") as file:
        for name, tensor in _tensors(config).items():
            file[name] = tensor.join(ours)
    folder.mkdir(exist_ok=True)
    (folder / ELMO_FILES[1]).write_bytes(stored.getbuffer())
    options = {theirs: getattr(config, name) for name, theirs in _OPTIONS.items()}
    options |= {_OPTIONS[name]: getattr(config, name) or None for name in ("cell_clip", "projection_clip")}
    options["char_cnn/filters"] = list(zip(config.filter_widths, config.filters, strict=True))
    write_json(folder / ELMO_FILES[0], unflatten_dict(options | {"char_cnn/n_characters": CHARACTERS + 1}, sep="/"))


def read_options(path: Path) -> ElmoConfig:
    try:
        options = parse_json(read_whole_text(path), path)
    except JSONDecodeError as error:
        raise UserError(f"{path} cannot be read as JSON: {error}") from None
    require(isinstance(options, dict), f"{path} does not hold a JSON object.")
    try:
        options = flatten_dict(options, sep="/")
        settings = {name: options[theirs] for name, theirs in _OPTIONS.items() if not name.endswith("_clip")}
        for name, value in settings.items():
            kind = type(getattr(ElmoConfig, name))
            require(isinstance(value, kind), f"{_OPTIONS[name]} is {value!r}, which is no {kind.__name__}")
        settings |= {name: float(options.get(_OPTIONS[name]) or 0) for name in ("cell_clip", "projection_clip")}
        count = options.get("char_cnn/n_characters", CHARACTERS)  # bilm-tf's training leaves out the id for no word
        require(count in (CHARACTERS, CHARACTERS + 1), f"char_cnn/n_characters is {count!r}, not the number 261 or 262")
        widths, filters = zip(*(map(int, pair) for pair in options["char_cnn/filters"]), strict=True)
        config = ElmoConfig(**settings, filters=filters, filter_widths=widths)
    except KeyError as error:
        raise UserError(f"{path} lacks the option {error.args[0]}.") from None
    except (OverflowError, TypeError, ValueError) as error:
        raise UserError(f"{path} holds no valid ELMo options: {str(error).replace('`model`.', '')}") from None
    check_settings(config, path)
    return config


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    with open_seekable(path) as stream:
        try:
            with h5py.File(stream) as file:
                yield file
        except (UserError, MemoryError):
            raise
        except Exception as error:  # h5py raises many kinds
            raise UserError(f"{path} is damaged or cut short ({error}). Download it again.") from None


def _head(path: Path) -> bytes:
    with open_binary(path) as stream:
        return stream.read(_MOST_OPTIONS)


def _holds_options(path: Path) -> bool:
    head = _head(path).replace(b"\0", b"")
    return head.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"{") and b'"char_cnn"' in head


def _holds_weights(path: Path) -> bool:
    if not _head(path).startswith(_HDF5):
        return False
    with _opened(path) as file:
        return "char_embed" in list(file)


def _datasets(file: Any, path: Path) -> dict[str, Any]:
    """By name. HDF5 has three ways to name another file, and fills what it lacks of a declared shape with zeros."""
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    items = {name: file[name] for name, link in links.items() if isinstance(link, h5py.HardLink)}
    found = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
    for name, link in links.items():
        outside = isinstance(link, h5py.ExternalLink) or (
            name in found and (found[name].is_virtual or found[name].external)
        )
        require(not outside, f"{path} keeps {name} in another file, which is not read. Save the weights in one file.")
    declared = sum(max(x.size or 0, math.prod(x.chunks or ())) * max(x.dtype.itemsize, 4) for x in found.values())
    limits.check_unpacked(declared, stored_size(path), path)
    return found


def _read_weights(path: Path, config: ElmoConfig, options: str) -> Params:
    shapes, tensors = flatten_dict(ParameterSpec(Elmo(config), Inputs.blank()).shapes, sep="/"), _tensors(config)
    ours: Params = {}
    with _opened(path) as file:
        found = _datasets(file, path)
        for name, tensor in tensors.items():
            require(name in found, f"{path} lacks the tensor {name}, which {options} calls for.")
            shape, needed = found[name].shape, tensor.shape(shapes)
            require(shape == needed, f"{path}: the tensor {name} has shape {shape}, and {options} calls for {needed}.")
            check_finite({name: (whole := np.asarray(found[name], np.float32))}, path)
            ours |= tensor.split(whole)
    spare = next((name for name in found if name.startswith(("CNN", "RNN")) and name not in tensors), None)
    require(spare is None, f"{path} holds the tensor {spare}, for which {options} has no place.")
    return unflatten_dict(ours, sep="/")
