"""The folder params/ of a saved model or a checkpoint, which holds the weights in Orbax's format."""

import math
import re
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.interop.checks import check_finite
from lmjax.io import limits
from lmjax.io.model_files import read_json, referenced_path


def write_weights(folder: Path, weights: Params) -> None:
    """Writes the weights into a new folder. It involves no other host."""
    import orbax.checkpoint as ocp
    from etils import epath

    host = jax.process_index()
    this_host_only = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    path = epath.Path(folder.resolve())
    path.mkdir()
    # A Checkpointer counts its saves, and needs the same count on every host. A bare handler keeps no count.
    with closing(ocp.StandardCheckpointHandler(multiprocessing_options=this_host_only)) as handler:
        handler.save(path, args=ocp.args.StandardSave(jax.device_get(weights)))
        handler.finalize(path)


def read_weights(folder: Path) -> Params:
    """Returns the weights as NumPy arrays, whatever devices they were saved from."""
    import orbax.checkpoint as ocp
    from etils import epath

    try:
        _check_names(folder)
        path = epath.Path(folder.resolve())
        with closing(ocp.PyTreeCheckpointHandler()) as handler:
            metadata = handler.metadata(path).tree
            _check_declared_size(metadata, folder)
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), metadata)
            weights = handler.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
        check_finite(flatten_dict(weights, sep="/"), folder)
        return weights
    except UserError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise UserError(f"The weights in {folder} are missing or damaged ({str(error)[:150]}).") from error


def _check_names(folder: Path) -> None:
    """Refuses a tensor's name or a link that leads out of the folder. Orbax makes paths of the names."""
    metadata_path = folder / "_METADATA"
    for entry in read_json(metadata_path)["tree_metadata"].values():
        for key in entry["key_metadata"]:
            name = key["key"]
            require(re.fullmatch(r"[\w-]+", name), f"{metadata_path} has {name!r:.80} for a tensor's name.")
    for path in folder.rglob("*"):
        referenced_path(metadata_path, str(path.relative_to(folder)))


def _check_declared_size(metadata: Any, folder: Path) -> None:
    """Refuses shapes far larger than the files, since Orbax would fill what the files lack with zeros."""
    declared_bytes = 0
    for tensor in jax.tree.leaves(metadata):
        num_elements = max(math.prod(tensor.shape), math.prod(tensor.storage.chunk_shape))
        declared_bytes += num_elements * tensor.dtype.itemsize
    stored_bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    limits.check_unpacked(declared_bytes, stored_bytes, folder)
