"""What a published model's card says of how it was trained."""

import re
from pathlib import Path

CARD_FILE = "README.md"

_SQUAD_2 = re.compile(r"squad[-_ ]?v?2(?!\d)", re.IGNORECASE)
# In the YAML at a card's top: the rest of the key's line, and the items below it.
_DATA_SETS = re.compile(r"^datasets:.*(\n *- .*)*", re.MULTILINE)
_TOP_CHARACTERS = 100_000


def was_trained_to_abstain(folder: Path) -> bool:
    """Returns whether a question-answering model has seen unanswerable questions.

    Weights and config do not tell, so this looks for SQuAD 2.0 in the card's data sets and the model's name on the hub.
    """
    hub_names = [part for part in folder.parts if part.startswith("models--")]  # The hub's cache names models so.
    return any(_SQUAD_2.search(text) for text in [*hub_names, _data_sets(folder / CARD_FILE)])


def _data_sets(card: Path) -> str:
    if not card.is_file():
        return ""
    with card.open(encoding="utf-8", errors="replace") as file:
        match = _DATA_SETS.search(file.read(_TOP_CHARACTERS))
    return match[0] if match else ""
