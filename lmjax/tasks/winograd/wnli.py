"""GLUE's WNLI: whether a text entails its own clause with a name in the place of a pronoun."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lmjax.data.formats.coreference.winograd import FORMATS, is_winograd
from lmjax.data.formats.coreference.winograd_rewriting import nli_pairs
from lmjax.data.reading import ReadingContext
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import EmptyInput
from lmjax.tasks.classify import Classify
from lmjax.tasks.winograd.schemas import read_numbered_schemas, twin_key


@dataclass(frozen=True)
class Wnli(Classify):
    """Classifies GLUE's pairs. It also reads a file of Winograd schemas, as one pair for each candidate."""

    stored_name = "wnli"
    data_formats = FORMATS

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Example | EmptyInput]:
        if not is_winograd(path, options):
            yield from super().read(path, options, reading, labelled)
            return
        for schema in read_numbered_schemas(path, options, reading, labelled):
            if isinstance(schema, EmptyInput):
                yield schema
                continue
            for candidate, pair in enumerate(nli_pairs(schema)):
                label = None
                if schema.truths:
                    label = str(int(schema.truths[candidate]))
                yield Example(pair, label, schema.where)

    def holdout_group(self, example: Example) -> Hashable:
        # Pairs whose premises start alike come from one schema or its near copy, and so must not be split up.
        return twin_key(example.texts[0])
