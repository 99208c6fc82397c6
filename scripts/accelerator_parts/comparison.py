"""How far two results lie apart, and whether that passes."""

from typing import Any

import jax
import numpy as np


def relative_error(actual: Any, expected: Any) -> float:
    """Returns the norm of the difference between two trees of arrays, over the norm of the expected one."""

    def flat(tree: Any) -> np.ndarray:
        return np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in jax.tree.leaves(tree)])

    return float(np.linalg.norm(flat(actual) - flat(expected)) / np.linalg.norm(flat(expected)))


def check_limits(errors: dict[str, float], limits: dict[str, float]) -> dict[str, Any]:
    """Returns the errors as a check's result, with the key "error" if one is over its limit or is NaN."""
    for name, limit in limits.items():
        if not errors[name] <= limit:
            return errors | {"error": f"{name} is {errors[name]:.3g}, and may be at most {limit:g}."}
    return errors
