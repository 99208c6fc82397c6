"""The labels that a zero-shot classifier chooses from, and the words that stand for each."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

from lmjax.common.errors import require
from lmjax.tasks.base.label_names import label_as_text

logger = logging.getLogger(__name__)

Candidates = Iterable[str] | Mapping[str, str | None]
"""The labels' names, or each name with its description. A label without a description is known by its name."""

_MAX_SHOWN_LABELS = 5


def describe_candidates(candidates: Candidates) -> dict[str, str]:
    """Returns the text that the model reads for each label: its description, or else its name in plain words."""
    require(
        isinstance(candidates, Iterable) and not isinstance(candidates, str),
        f"`candidates` takes a list of labels, or a dict of labels and descriptions, not {candidates!r:.60}.",
    )
    names = list(candidates)
    descriptions = candidates if isinstance(candidates, Mapping) else {}
    require(len(names) > 1, "`candidates` takes two or more labels.")
    for name in names:
        require(
            isinstance(name, str) and name.strip(), f"Each of the `candidates` needs a name, which {name!r:.60} is not."
        )
        description = descriptions.get(name)
        require(isinstance(description, str | None), f"The description of {name!r} must be a string, or None.")
    require_distinct(names)

    texts = {str(name): (descriptions.get(name) or "").strip() or label_as_text(name) for name in names}
    _check_names_say_something([name for name, text in texts.items() if text is None], len(names))
    text_by_label = {name: text or name for name, text in texts.items()}
    label_by_text: dict[str, str] = {}
    for name, text in text_by_label.items():
        first_name = label_by_text.setdefault(text, name)
        require(
            first_name == name,
            f"The labels {first_name!r} and {name!r} both read {text!r}. Give them different descriptions.",
        )
    return text_by_label


def require_distinct(names: Iterable[str]) -> None:
    """Raises an error that names a candidate which is given twice."""
    for name, count in Counter(names).items():
        require(count == 1, f"`candidates` has {name!r} {count} times. Give each label once.")


def check_template(template: str) -> None:
    """Raises an error unless the template has a place for the label."""
    require(
        isinstance(template, str) and "{}" in template,
        f"`template` needs {{}} where the label goes, as in 'This ticket is about {{}}.', and {template!r} has none.",
    )


def fill_template(template: str, text: str) -> str:
    """Puts a label's text in the place of {}. Any other braces are ordinary characters."""
    return template.replace("{}", text)


def _check_names_say_something(empty_names: list[str], num_labels: int) -> None:
    """Refuses labels such as 0 and 1. One such name among telling ones, such as "none", only gets a warning."""
    if not empty_names:
        return
    shown = ", ".join(map(repr, empty_names[:_MAX_SHOWN_LABELS]))
    message = (
        f"These labels' names say nothing about their texts: {shown}."
        f" Describe them in `candidates`, as in '{empty_names[0]}=a question about a bill'."
    )
    require(2 * len(empty_names) < num_labels, message)
    logger.warning(message)
