"""Makes keys that tell examples apart where a file gives several of them the same id."""

from collections import Counter
from collections.abc import Iterable


class DistinctKeys:
    """A function that returns an id as it is the first time, and then numbered: "q1", "q1#2", "q1#3" and so on.

    Two files that hold the same ids in the same order get the same keys, so their examples can be matched.
    """

    def __init__(self) -> None:
        self._num_repeats: Counter[str] = Counter()
        self._taken: set[str] = set()

    def __call__(self, example_id: object) -> str:
        name = str(example_id)
        key = name
        while key in self._taken:
            self._num_repeats[name] += 1
            key = f"{name}#{self._num_repeats[name] + 1}"
        self._taken.add(key)
        return key


def distinct_keys(ids: Iterable[object]) -> list[str]:
    """Returns a key for each id: the id itself, numbered as in "q1#2" where it repeats."""
    return list(map(DistinctKeys(), ids))
