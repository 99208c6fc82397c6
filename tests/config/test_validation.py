from dataclasses import dataclass
from typing import Literal

import pytest

from lmjax import UserError
from lmjax.config.validation import dataclass_from_json, has_type


@dataclass(frozen=True)
class Layer:
    kind: Literal["dense", "norm"]
    width: int = 0


@dataclass(frozen=True)
class Stack:
    layers: tuple[Layer, ...]
    last: Layer | None = None
    pair: tuple[str, int] | None = None
    scale: float = 1.0


def test_json_becomes_nested_dataclasses_with_tuples_and_its_numbers_as_written():
    content = {"layers": [{"kind": "dense", "width": 3}], "last": {"kind": "norm"}, "pair": ["a", 1], "scale": 2}
    expected = Stack((Layer("dense", 3),), Layer("norm"), ("a", 1), 2)
    assert repr(dataclass_from_json(Stack, content, "a.json")) == repr(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], r"a.json: \[\] is not a JSON object"),
        ({}, "a.json: layers is missing"),
        ({"layers": 3}, "a.json: layers cannot be 3"),
        ({"layers": [3]}, "a.json: layers cannot be 3"),
        ({"layers": [{"kind": "conv"}]}, "a.json, layers: kind cannot be 'conv'"),
        ({"layers": [], "last": {"kind": "norm", "bias": False}}, "a.json, last: .* the setting 'bias'"),
        ({"layers": [], "pair": ["a", "b"]}, "pair cannot be"),
        ({"layers": [], "scale": float("nan")}, "scale cannot be nan"),
    ],
)
def test_a_fault_in_json_is_named_with_its_file_and_key(content, message):
    with pytest.raises(UserError, match=message):
        dataclass_from_json(Stack, content, "a.json")


def test_the_items_of_containers_are_checked():
    assert has_type({"a": [1, 2]}, dict[str, list[int]])
    assert not has_type({"a": [1, True]}, dict[str, list[int]])
