"""AllenNLP's and bilm-tf's ELMo files: options as JSON, and weights as HDF5."""

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from lmjax.common.arrays import Inputs, Params
from lmjax.common.errors import UserError, require
from lmjax.data.files import open_binary, open_seekable, stored_size
from lmjax.data.text_files import read_whole_text
from lmjax.interop.checks import check_finite, check_sizes
from lmjax.io import limits
from lmjax.io.json_text import parse_json
from lmjax.io.storage import write_json
from lmjax.models.elmo import CHARACTERS, Elmo
from lmjax.models.elmo_config import DIRECTIONS, ElmoConfig
from lmjax.models.weights import ParameterSpec

OPTIONS_FILE = "options.json"
WEIGHTS_FILE = "weights.hdf5"
ELMO_FILES = (OPTIONS_FILE, WEIGHTS_FILE)
"""The names that export gives the two files. Import recognises them by their content."""

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SAMPLE_BYTES = 1 << 16
_OPTION_BY_FIELD = {
    "characters": "char_cnn/max_characters_per_token",
    "character_width": "char_cnn/embedding/dim",
    "activation": "char_cnn/activation",
    "highways": "char_cnn/n_highway",
    "projection": "lstm/projection_dim",
    "cells": "lstm/dim",
    "layers": "lstm/n_layers",
    "residual": "lstm/use_skip_connections",
}
_CLIP_OPTION_BY_FIELD = {"cell_clip": "lstm/cell_clip", "projection_clip": "lstm/proj_clip"}
"""For no clipping, these options are null or absent, and the fields of `ElmoConfig` are 0."""


@dataclass(frozen=True)
class _TensorLayout:
    """How one of the file's tensors holds lmjax's parameters."""

    param_paths: list[str]
    """The parameters that the tensor stacks along its rows."""
    has_gates: bool = False
    """Whether the last axis holds an LSTM's four gates. TensorFlow has the candidate before the forget gate."""
    has_leading_axis: bool = False
    """Whether the tensor has an extra first axis of size 1."""

    def shape(self, param_shapes: Params) -> tuple[int, ...]:
        rows, *rest = param_shapes[self.param_paths[0]].shape
        shape = (rows * len(self.param_paths), *rest)
        if self.has_leading_axis:
            return (1, *shape)
        return shape

    def to_tensor(self, params: Params) -> np.ndarray:
        tensor = self._swap_gates(np.concatenate([params[path] for path in self.param_paths]))
        if self.has_leading_axis:
            return tensor[None]
        return tensor

    def to_params(self, tensor: np.ndarray) -> Params:
        if self.has_leading_axis:
            tensor = tensor[0]
        parts = np.split(self._swap_gates(tensor), len(self.param_paths))
        return dict(zip(self.param_paths, parts, strict=True))

    def _swap_gates(self, tensor: np.ndarray) -> np.ndarray:
        if not self.has_gates:
            return tensor
        gates = tensor.reshape(*tensor.shape[:-1], 4, -1)
        return gates[..., [0, 2, 1, 3], :].reshape(tensor.shape)


def import_elmo(folder: Path) -> tuple[ElmoConfig, Params] | None:
    """Returns the encoder's config and parameters, or None if the folder holds neither of ELMo's files."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    options_files, options_errors = _filter_readable(files, _holds_options)
    if not options_files and (folder / "config.json").exists():
        return None
    weights_files, weights_errors = _filter_readable(files, _holds_weights)
    errors = options_errors + weights_errors
    if errors and not (options_files and weights_files):  # An unreadable file matters only if it may be one of the two.
        raise errors[0]
    if not (options_files or weights_files):
        return None
    options_path = _only_file(options_files, folder, "options (JSON with `char_cnn`)")
    weights_path = _only_file(weights_files, folder, "weights (HDF5 with `char_embed`)")
    config = read_options(options_path)
    return config, _read_weights(weights_path, config, options_path.name)


def export_elmo(folder: Path, config: ElmoConfig, params: Params) -> None:
    """Writes the encoder as options.json and weights.hdf5."""
    import h5py

    params = flatten_dict(jax.device_get(params), sep="/")
    buffer = io.BytesIO()  # HDF5 crashes its process when a write to a file fails.
    with h5py.File(buffer, "w") as file:
        for name, layout in _tensor_layouts(config).items():
            file[name] = layout.to_tensor(params)
    folder.mkdir(exist_ok=True)
    (folder / WEIGHTS_FILE).write_bytes(buffer.getbuffer())

    options = {option: getattr(config, field) for field, option in _OPTION_BY_FIELD.items()}
    options |= {option: getattr(config, field) or None for field, option in _CLIP_OPTION_BY_FIELD.items()}
    options["char_cnn/filters"] = list(zip(config.filter_widths, config.filters, strict=True))
    options["char_cnn/n_characters"] = CHARACTERS + 1
    write_json(folder / OPTIONS_FILE, unflatten_dict(options, sep="/"))


def read_options(path: Path) -> ElmoConfig:
    """Reads ELMo's file of options."""
    try:
        options = parse_json(read_whole_text(path), path)
    except JSONDecodeError as error:
        raise UserError(f"{path} cannot be read as JSON: {error}") from None
    require(isinstance(options, dict), f"{path} does not hold a JSON object.")
    try:
        config = _config_from_options(flatten_dict(options, sep="/"))
    except KeyError as error:
        raise UserError(f"{path} lacks the option {error.args[0]}.") from None
    except (OverflowError, TypeError, ValueError) as error:
        # The config's messages name fields such as `model.layers`, which the user has not set here.
        cause = re.sub(r"`model\.([^`]*)`", r"\1", str(error))
        raise UserError(f"{path} holds no valid ELMo options: {cause}") from None
    check_sizes(config, path)
    return config


def _config_from_options(options: dict[str, Any]) -> ElmoConfig:
    fields = {field: options[option] for field, option in _OPTION_BY_FIELD.items()}
    for field, value in fields.items():
        expected = type(getattr(ElmoConfig, field))
        require(isinstance(value, expected), f"{_OPTION_BY_FIELD[field]} is {value!r}, which is no {expected.__name__}")
    fields |= {field: float(options.get(option) or 0) for field, option in _CLIP_OPTION_BY_FIELD.items()}
    num_characters = options.get("char_cnn/n_characters", CHARACTERS)
    require(
        num_characters in (CHARACTERS, CHARACTERS + 1),  # bilm-tf's training leaves out the id for padding.
        f"char_cnn/n_characters is {num_characters!r}, not the number 261 or 262",
    )
    filter_pairs = [tuple(map(int, pair)) for pair in options["char_cnn/filters"]]
    widths, counts = zip(*filter_pairs, strict=True)
    return ElmoConfig(**fields, filters=counts, filter_widths=widths)


def _tensor_layouts(config: ElmoConfig) -> dict[str, _TensorLayout]:
    """Returns the layout of each tensor in the HDF5 file, by its name."""
    layouts = {"char_embed": _TensorLayout(["characters/bytes"])}
    for index in range(len(config.filters)):
        layouts[f"CNN/W_cnn_{index}"] = _TensorLayout([f"characters/kernel_{index}"], has_leading_axis=True)
        layouts[f"CNN/b_cnn_{index}"] = _TensorLayout([f"characters/bias_{index}"])

    dense_layers = [("CNN_proj", "proj", "projection")]
    for index in range(config.highways):
        dense_layers.append((f"CNN_high_{index}", "carry", f"gate_{index}"))
        dense_layers.append((f"CNN_high_{index}", "transform", f"transform_{index}"))
    for group, suffix, layer in dense_layers:
        layouts[f"{group}/W_{suffix}"] = _TensorLayout([f"characters/{layer}/kernel"])
        layouts[f"{group}/b_{suffix}"] = _TensorLayout([f"characters/{layer}/bias"])

    for direction_index, direction in enumerate(DIRECTIONS):
        for index in range(config.layers):
            group = f"RNN_{direction_index}/RNN/MultiRNNCell/Cell{index}/LSTMCell"
            layer = f"{direction}_{index}"
            layouts[f"{group}/W_0"] = _TensorLayout([f"{layer}/input/kernel", f"{layer}/recurrent"], has_gates=True)
            layouts[f"{group}/B"] = _TensorLayout([f"{layer}/input/bias"], has_gates=True)
            layouts[f"{group}/W_P_0"] = _TensorLayout([f"{layer}/projection"])
    return layouts


def _read_weights(path: Path, config: ElmoConfig, options_name: str) -> Params:
    param_shapes = flatten_dict(ParameterSpec(Elmo(config), Inputs.blank()).shapes, sep="/")
    layouts = _tensor_layouts(config)
    params: Params = {}
    with _open_hdf5(path) as file:
        datasets = _list_datasets(file, path)
        for name, layout in layouts.items():
            require(name in datasets, f"{path} lacks the tensor {name}, which {options_name} calls for.")
            shape = datasets[name].shape
            require(
                shape == layout.shape(param_shapes),
                f"{path}: the tensor {name} has shape {shape}, and {options_name} calls for"
                f" {layout.shape(param_shapes)}.",
            )
            tensor = np.asarray(datasets[name], np.float32)
            check_finite({name: tensor}, path)
            params |= layout.to_params(tensor)
    for name in datasets:
        if name.startswith(("CNN", "RNN")):
            require(name in layouts, f"{path} holds the tensor {name}, for which {options_name} has no place.")
    return unflatten_dict(params, sep="/")


def _list_datasets(file: Any, path: Path) -> dict[str, Any]:
    """Returns an HDF5 file's datasets by name. It refuses data in other files, and shapes far larger than the file."""
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    datasets = {}
    for name, link in links.items():
        is_in_other_file = isinstance(link, h5py.ExternalLink)
        if isinstance(link, h5py.HardLink) and isinstance(file[name], h5py.Dataset):
            datasets[name] = file[name]
            is_in_other_file = datasets[name].is_virtual or datasets[name].external
        require(
            not is_in_other_file,
            f"{path} keeps {name} in another file, which is not read. Save the weights in one file.",
        )
    declared_bytes = 0  # HDF5 fills what the file lacks of a declared shape with zeros.
    for dataset in datasets.values():
        num_elements = max(dataset.size or 0, math.prod(dataset.chunks or ()))
        declared_bytes += num_elements * max(dataset.dtype.itemsize, 4)
    limits.check_unpacked(declared_bytes, stored_size(path), path)
    return datasets


@contextmanager
def _open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    with open_seekable(path) as stream:
        try:
            with h5py.File(stream) as file:
                yield file
        except (UserError, MemoryError):
            raise
        except Exception as error:  # h5py raises many kinds.
            raise UserError(f"{path} is damaged or cut short ({error}). Download it again.") from None


def _filter_readable(files: list[Path], matches: Callable[[Path], bool]) -> tuple[list[Path], list[UserError]]:
    """Returns the files that match, and the errors from those that could not be read."""
    matching = []
    errors = []
    for path in files:
        try:
            if matches(path):
                matching.append(path)
        except UserError as error:
            errors.append(error)
    return matching, errors


def _only_file(files: list[Path], folder: Path, content: str) -> Path:
    names = " and ".join(path.name for path in files) or "none"
    require(len(files) == 1, f"{folder} must hold one file of ELMo's {content}, and holds {names}.")
    return files[0]


def _read_start(path: Path) -> bytes:
    with open_binary(path) as stream:
        return stream.read(_SAMPLE_BYTES)


def _holds_options(path: Path) -> bool:
    # Without its zero bytes and its byte-order mark, ASCII text looks the same in all of Unicode's encodings.
    start = _read_start(path).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return start.startswith(b"{") and b'"char_cnn"' in start


def _holds_weights(path: Path) -> bool:
    if not _read_start(path).startswith(_HDF5_SIGNATURE):
        return False
    with _open_hdf5(path) as file:
        return "char_embed" in list(file)
