"""Runs an exported graph in ONNX Runtime, on the CPU."""

import hashlib
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from lmjax.common.errors import UserError
from lmjax.interop.onnx.folder import REMEDY, GraphFiles
from lmjax.io.workers import core_count

_ONLY_FATAL_LOGS = 4  # Otherwise ONNX Runtime also logs each error that it raises.


def import_runtime() -> ModuleType:
    """Imports ONNX Runtime with its telemetry off, unless the user has set ORT_DISABLE_TELEMETRY."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise UserError("An ONNX model needs the onnx extra: pip install 'lmjax[onnx]'") from None
    return onnxruntime


class Session:
    """A graph that ONNX Runtime has loaded. Several threads may run it at once."""

    def __init__(self, files: GraphFiles, source: str, num_threads: int) -> None:
        """`source` names the graph in error messages."""
        runtime = import_runtime()
        self._source = source
        self._files = files  # The session reads the weights from these buffers for as long as it lives.
        options = runtime.SessionOptions()
        options.intra_op_num_threads = num_threads
        options.log_severity_level = _ONLY_FATAL_LOGS
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        try:
            if files.data:
                buffers = list(files.data.values())
                lengths = [len(buffer) for buffer in buffers]
                options.add_external_initializers_from_files_in_memory(list(files.data), buffers, lengths)
            self._session = runtime.InferenceSession(
                files.graph, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise self._explain(error) from None
        self.input_names = [value.name for value in self._session.get_inputs()]
        self.output_shapes: dict[str, list] = {value.name: value.shape for value in self._session.get_outputs()}

    def run(self, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Returns the graph's outputs by name. Of `arrays`, it reads those that the graph declares."""
        inputs = {name: arrays[name] for name in self.input_names}
        try:
            outputs = self._session.run(None, inputs)
        except Exception as error:
            raise self._explain(error) from None
        if not all(math.isfinite(output.sum()) for output in outputs):
            raise UserError(f"{self._source} gives NaN or infinity, so its weights are damaged. {REMEDY}")
        return dict(zip(self.output_shapes, outputs, strict=True))

    def _explain(self, error: Exception) -> UserError:
        cause = " ".join(str(error).split())[-300:]
        return UserError(f"{self._source} is damaged, or ONNX Runtime cannot run it ({cause}). {REMEDY}")


class OnnxGraph:
    """A graph with its weights, and the two ways to run it: one batch on all cores, or a batch on each core."""

    def __init__(self, files: GraphFiles, source: str) -> None:
        self._files = files
        self._source = source
        self.num_cores = core_count()
        self.session = Session(files, source, self.num_cores)
        """This session spreads each operator over all cores, which is fastest for a few texts."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets `pickle` take the files' content, so that the copy needs no folder."""
        data: dict[str, Any] = {name: bytes(content) for name, content in self._files.data.items()}
        return OnnxGraph, (GraphFiles(self._files.graph, data), self._source)

    @cached_property
    def single_thread_session(self) -> Session:
        """The session for `pool`. Each core runs a batch of its own, and so never waits for another core."""
        return Session(self._files, self._source, num_threads=1)

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        """A thread for each core."""
        return ThreadPoolExecutor(self.num_cores, "lmjax-onnx")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the graph and its weights."""
        digest = hashlib.sha256(self._files.graph)
        for content in self._files.data.values():
            digest.update(content)
        return digest.hexdigest()
