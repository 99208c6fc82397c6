"""The base class of a pretraining config's `objective` section."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class ObjectiveConfig:
    """The settings of a pretraining objective, which also say what the objective needs of the rest of the config."""

    SECTION_TYPES: ClassVar[dict[str, type]] = {}
    """The classes that the config's `data`, `tokenizer` and `model` sections must have."""
    USES_TRAINER: ClassVar[bool] = True
    """Whether the objective is trained in steps, and so needs a budget and a learning rate."""

    def content_hashes(self) -> dict[str, str | None]:
        """Identifies what the settings alone do not, so that a resumed run notices a change. The keys are fields."""
        return {"objective": type(self).__name__}
