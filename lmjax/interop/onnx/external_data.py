"""Finds the files that an ONNX graph keeps its weights in.

It reads protobuf's wire format itself, since importing the `onnx` package would delay a process's first answer.
"""

from collections.abc import Iterator

_NESTED_MESSAGES = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse_tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse_tensor", 23: "sparse_tensor"},
    "sparse_tensor": {1: "tensor", 2: "tensor"},
    "tensor": {13: "external_data"},
}
"""For each kind of message in onnx.proto that can hold a tensor, the kind of its children by field number."""
_PATH_OF_WEIGHTS = ("model", "graph", "tensor", "external_data")
"""The nesting of messages that leads to the external data of the main graph's initializers."""
_KEY_FIELD = 1
_VALUE_FIELD = 2

# Each field of a message has one of these wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_MAX_VARINT_BITS = 70


def external_files(model: bytes) -> set[str]:
    """Returns the names of the files of a serialised model's external data. A damaged model raises a `ValueError`."""
    try:
        return set(_locations(memoryview(model), ("model",)))
    except (IndexError, KeyError, RecursionError):
        raise ValueError("it is no ONNX model") from None


def _locations(message: memoryview, path: tuple[str, ...]) -> Iterator[str]:
    """Yields the files that a message names. `path` has the kinds of the messages around it, and then its own."""
    if path[-1] == "external_data":
        if path != _PATH_OF_WEIGHTS:  # ONNX Runtime would open such a file by itself.
            raise ValueError("it has external data that is none of the main graph's weights")
        entry = dict(_byte_fields(message))
        if entry.get(_KEY_FIELD) == b"location":
            yield str(entry[_VALUE_FIELD], "utf-8")
        return
    kind_by_number = _NESTED_MESSAGES[path[-1]]
    for number, content in _byte_fields(message):
        if number in kind_by_number:
            yield from _locations(content, (*path, kind_by_number[number]))


def _byte_fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yields the field number and the content of each string or nested message. It skips numeric fields."""
    position = 0
    while position < len(message):
        tag, position = _read_varint(message, position)
        number, wire_type = divmod(tag % 2**32, 8)  # protobuf's own reader keeps 32 bits of a tag.
        if wire_type == _VARINT:
            _, position = _read_varint(message, position)
        elif wire_type == _LENGTH_DELIMITED:
            length, position = _read_varint(message, position)
            if position + length > len(message):
                raise ValueError("it is cut short, or is no ONNX model")
            yield number, message[position : position + length]
            position += length
        else:
            position += _FIXED_BYTES[wire_type]


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    """Returns an integer that is stored seven bits to a byte, and the position after it."""
    value = 0
    for shift in range(0, _MAX_VARINT_BITS, 7):
        byte = message[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("it is no ONNX model")
