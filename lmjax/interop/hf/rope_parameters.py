"""Reading the rope_parameters of config.json, under which newer files describe their rotary positions."""

from lmjax.common.errors import require
from lmjax.interop.hf.architectures import HfConfig


def read_rotary_base(rope_parameters: HfConfig | None, default: float) -> float:
    """Returns their rope_theta, and refuses any kind of rotary positions but the plain one."""
    rope: HfConfig = {"rope_type": "default", "rope_theta": default, **(rope_parameters or {})}
    base = rope.pop("rope_theta")
    require(rope == {"rope_type": "default"}, "its rope_parameters scale the rotary positions, which is not supported")
    return base
