"""The examples that a classifier trains on beside the labelled rows: the labels' names, and unlabelled texts."""

from collections.abc import Container, Iterator

from lmjax.common.errors import require
from lmjax.common.randomness import reservoir_sample
from lmjax.data.files import find_files
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.duplicates import hash_texts
from lmjax.tasks.base.label_names import label_as_text
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.classify import Classify

_MAX_UNLABELLED = 10_000


def label_name_examples(task: Classify) -> list[Example]:
    """Returns each label's name as an example of that label, if the name has words and the task takes one text."""
    if task.text_pair:
        return []
    names = {label: label_as_text(label) for label in task.labels}
    return [Example((name,), label) for label, name in names.items() if name]


def read_unlabelled(task: Classify, config: FinetuneConfig, labelled_hashes: Container[bytes]) -> list[Example]:
    """Reads the texts of `unlabelled`, or a seeded sample of them. Any label in the file is ignored.

    A text that is also a labelled row is left out, so that no row is trained on before it is scored.
    """
    if not config.unlabelled:
        return []
    sample = reservoir_sample(_new_texts(task, config, config.unlabelled, labelled_hashes), _MAX_UNLABELLED)
    require(sample, "`unlabelled` holds no text beside those that have labels. Give other texts, or leave it out.")
    return sample


def _new_texts(
    task: Classify, config: FinetuneConfig, name: str, labelled_hashes: Container[bytes]
) -> Iterator[Example]:
    seen = set()
    for file in find_files(name, "unlabelled"):
        for example in task.read(file, config, ReadingContext(), labelled=False):
            if not isinstance(example, Example):
                continue
            text_hash = hash_texts(example.texts)
            if text_hash not in labelled_hashes and text_hash not in seen:
                seen.add(text_hash)
                yield example
