"""The files of an exported folder that lmjax runs: the packed graph, its weights, and their checksums.

The packed graph takes several texts in each row of a batch. The padded one, for other libraries, takes one.
"""

import mmap
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.interop.onnx.external_data import external_files
from lmjax.io.cache import file_crc32
from lmjax.io.model_files import read_json, read_small_file, referenced_path
from lmjax.io.storage import write_json

PACKED_FILE = "packed.onnx"
PADDED_FILE = "model.onnx"
CHECKSUMS_FILE = "lmjax_checksums.json"
REMEDY = "Copy or export the folder again."


class GraphFiles(NamedTuple):
    """The content of a graph's files."""

    graph: bytes
    data: dict[str, mmap.mmap | bytes]
    """The files of its external data, by the names that the graph has for them."""


def read_graph_files(folder: Path) -> GraphFiles:
    """Reads the packed graph and maps its weights into memory. It refuses files that are damaged or lie elsewhere."""
    graph_path = folder / PACKED_FILE
    require(graph_path.exists(), f"{folder} is damaged: it has no {PACKED_FILE}. {REMEDY}")
    graph = read_small_file(graph_path)
    data_paths = _data_paths(graph_path, graph)
    if (folder / CHECKSUMS_FILE).exists():
        checksums = read_json(folder / CHECKSUMS_FILE)
        for name, path in {PACKED_FILE: graph_path, **data_paths}.items():
            require(
                checksums.get(name) == file_crc32(path),
                f"{path} is damaged: it is not the file that was exported. {REMEDY}"
                f" If you changed it on purpose, remove {CHECKSUMS_FILE}.",
            )
    return GraphFiles(graph, {name: _map_file(path) for name, path in data_paths.items()})


def read_graph(graph_path: Path) -> GraphFiles:
    """Reads a graph that has just been written, and maps its weights into memory."""
    graph = graph_path.read_bytes()
    return GraphFiles(graph, {name: _map_file(path) for name, path in _data_paths(graph_path, graph).items()})


def write_checksums(folder: Path) -> None:
    """Records the checksums of the packed graph and its weights. Garbled weights would otherwise still give answers."""
    graph_path = folder / PACKED_FILE
    paths = {PACKED_FILE: graph_path, **_data_paths(graph_path, graph_path.read_bytes())}
    write_json(folder / CHECKSUMS_FILE, {name: file_crc32(path) for name, path in paths.items()})


def _data_paths(graph_path: Path, graph: bytes) -> dict[str, Path]:
    """Returns the files of a graph's external data by name. Each is a file in the graph's own folder."""
    try:
        names = external_files(graph)
    except ValueError as error:
        raise UserError(f"{graph_path} is damaged: {error}. {REMEDY}") from None
    paths = {name: referenced_path(graph_path, name) for name in sorted(names)}
    for path in paths.values():
        require(path.is_file() and path.stat().st_size, f"The model's weights, {path}, are missing or empty. {REMEDY}")
    return paths


def _map_file(path: Path) -> mmap.mmap:
    """Maps a file into memory, so that the embeddings of tokens that never occur take no room there."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
