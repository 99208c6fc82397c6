"""The base class of lmjax's Flax modules."""

import dataclasses
from typing import TypeVar

import flax.linen as nn

from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig

AnyModule = TypeVar("AnyModule", bound=nn.Module)


class Module(nn.Module):
    """A Flax module with the keyword field `execution`, which it passes on to the layers that it creates."""

    _: dataclasses.KW_ONLY
    execution: ExecutionConfig = DEFAULT_EXECUTION


def with_execution(module: AnyModule, execution: ExecutionConfig) -> AnyModule:
    """Returns a copy of the module that runs as `execution` says, as do the modules in its fields."""
    changes: dict[str, object] = {}
    if isinstance(module, Module):
        changes["execution"] = execution
    for field in dataclasses.fields(module):
        value = getattr(module, field.name)
        if isinstance(value, nn.Module) and field.name != "parent":
            changes[field.name] = with_execution(value, execution)
    return module.clone(**changes)  # type: ignore[arg-type]
