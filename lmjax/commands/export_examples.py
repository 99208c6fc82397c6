"""The examples on which an ONNX export is checked: a sample of the user's, or else some that are built in."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from lmjax.commands.evaluate_config import EvaluateConfig
from lmjax.commands.evaluate_files import find_split_files
from lmjax.commands.evaluate_sts import read_scored_pairs
from lmjax.commands.export_config import READING_SETTINGS, ExportConfig
from lmjax.common.errors import UserError, require
from lmjax.common.randomness import reservoir_sample
from lmjax.data.formats.retrieval.collection import read_collection
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.examples import read_examples
from lmjax.inference.model import Model
from lmjax.inference.model_predictor import predictor_for_model
from lmjax.inference.predictor import Predictor
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.table_task import Example, TableTask
from lmjax.tasks.base.task import EmptyInput, Task
from lmjax.tasks.catalog import find_task
from lmjax.tasks.gap import Gap
from lmjax.tasks.winograd.wsc import Winograd

logger = logging.getLogger(__name__)

_MAX_EXAMPLES = 2000

_QUESTIONS_AND_PASSAGES = (
    ("When does the ferry leave?", "The last ferry to Oslo leaves at 9:40, and tickets are sold on board."),
    ("Why was my card declined?", "Your card was declined because the daily limit of $500 had been reached."),
    ("Who wrote the report?", "Maria Okafor of the World Bank wrote the report during a year in Nairobi."),
    ("Is the film any good?", "It is slow, far too long and badly acted. I left before the end!"),
    ("What do enzymes do?", "Enzymes lower the activation energy of a reaction, without being used up by it."),
    ("how do i reset my password", "Open Settings, choose Security, and follow the link that we send you."),
    ("Which team won on Sunday?", "Lyon beat Ajax 3-1 on Sunday, after two late goals from their captain."),
    ("Where is the hotel?", "We loved this quiet little hotel, a short walk from the harbour in Lisbon."),
    ("Did prices rise in March?", "Shares in Siemens fell by 2.5% as the central bank raised its rates again."),
    ("¿Dónde está la estación?", "Der Bahnhof liegt am Fluss, gleich hinter der alten Brücke."),
    ("What is the man doing?", "A man in a red coat is playing the guitar while two children dance."),
    ("Can I get a refund?", "The parcel arrived a week late and the screen was cracked, so I want my money back."),
)
_LONG_PASSAGE = " ".join(passage for _, passage in _QUESTIONS_AND_PASSAGES)
"""It reaches far positions, and beyond the window of a local attention."""


class CheckData(NamedTuple):
    """What both models are run on."""

    head: HeadConfig | None
    """The head, with a task that has the user's settings for reading. It is None for an embedder."""
    examples: list[Any]
    is_labelled: bool = False


def read_check_data(model: Model, config: ExportConfig) -> CheckData:
    """Returns the examples to check. With `head=false`, the caller has already removed the model's head."""
    if model.description.head is None:
        require(config.task in (None, "sts"), f"`task={config.task}` needs a model with a head. Leave it out.")
        if config.data:
            return _read_for_embedder(config)
        return CheckData(None, [_text_example(text) for text in _built_in_texts()])

    task = find_task(config.task) if config.task else None
    predictor = predictor_for_model(model, config.model, config, task)
    assert isinstance(predictor, Predictor)
    if config.data:
        return _read_for_head(predictor.head, config)
    return CheckData(predictor.head, [predictor.task.parse_input(value) for value in _built_in_inputs(predictor.task)])


def _read_for_head(head: HeadConfig, config: ExportConfig) -> CheckData:
    """Reads the data as `evaluate` does, or if it has no labels, as `predict` does."""
    options = _evaluate_config(config)
    reading = ReadingContext()
    files = find_split_files(head.task, options, reading)
    try:
        examples = _sample(read_examples(head.task, files, options, reading))
    except UserError as error:
        if config.label or config.label_columns:
            raise
        rows = (row for file in files for row in head.task.read(file, options, ReadingContext(), labelled=False))
        examples = _sample(row for row in rows if not isinstance(row, EmptyInput))
        require(examples, f"`data={config.data}` holds no texts.")
        logger.info(f"No scores are compared, since `data` cannot be read with labels. {error}")
        return CheckData(head, examples)
    reading.warn()
    return CheckData(head, examples, is_labelled=True)


def _read_for_embedder(config: ExportConfig) -> CheckData:
    """Reads pairs of texts with their scores if the data has them, and else its documents."""
    options = _evaluate_config(config)
    if config.task or config.label or config.text_pair:
        return CheckData(None, _sample(read_scored_pairs(options, ReadingContext())[1]), is_labelled=True)
    with suppress(UserError):
        return CheckData(None, _sample(read_scored_pairs(options, ReadingContext())[1]), is_labelled=True)
    documents = read_collection(options.data, options, ReadingContext())
    return CheckData(None, _sample(_text_example(document.text) for document in documents))


def _evaluate_config(config: ExportConfig) -> EvaluateConfig:
    assert config.data is not None
    return EvaluateConfig(data=config.data, **{name: getattr(config, name) for name in READING_SETTINGS})


def _sample(examples: Iterable[Any]) -> list[Any]:
    return reservoir_sample(examples, _MAX_EXAMPLES)


def _text_example(text: str) -> Example:
    return Example((text,), None, "")


def _built_in_texts() -> list[str]:
    return [*chain.from_iterable(_QUESTIONS_AND_PASSAGES), _LONG_PASSAGE]


def _built_in_inputs(task: Task) -> list[Any]:
    """Returns values that `Model.predict` takes for the task."""
    if isinstance(task, Gap | Winograd):
        return [(f"Anna told Ruth what she had heard. {text}", "she", "Anna", "Ruth") for text in _built_in_texts()]
    if task.is_tagger:
        return _built_in_texts()
    if isinstance(task, TableTask) and len(task.input_columns) == 1 and not task.any_texts:
        return _built_in_texts()
    # Each question comes once with its own passage, and once with another.
    questions, passages = zip(*_QUESTIONS_AND_PASSAGES, strict=True)
    return [*_QUESTIONS_AND_PASSAGES, *zip(questions, reversed(passages), strict=True), (questions[0], _LONG_PASSAGE)]
