"""The file of external data that a folder's ONNX graphs share, so that each weight is stored once."""

from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

WEIGHTS_FILE = "model.onnx_data"
"""This is the name under which optimum downloads the data of model.onnx from the hub."""

_PAGE_BYTES = 4096  # A runtime can map a tensor that starts on a page into memory, and need not read it.


class WeightsFile:
    """Appends tensors to an open file. Those that are smaller than a page stay in their graph."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[str, int] = {}

    def store(self, name: str, array: np.ndarray) -> onnx.TensorProto:
        """Returns the tensor for a graph. If the name was stored before, the tensor refers to those bytes."""
        if array.nbytes < _PAGE_BYTES:
            return numpy_helper.from_array(array, name)
        if name not in self._offsets:
            self._file.write(bytes(-self._file.tell() % _PAGE_BYTES))
            self._offsets[name] = self._file.tell()
            self._file.write(np.ascontiguousarray(array).data)
        tensor = onnx.TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        )
        for key, value in {"location": WEIGHTS_FILE, "offset": self._offsets[name], "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor
