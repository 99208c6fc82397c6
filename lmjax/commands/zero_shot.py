"""What `predict` and `evaluate` share to classify without examples: the settings, and the files that they name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from lmjax.commands.model_options import TaskModelOptions
from lmjax.common.errors import UserError, require
from lmjax.common.randomness import reservoir_sample
from lmjax.config.settings import refuse_settings, settings
from lmjax.data.files import find_files
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import DEFAULT_OPTIONS
from lmjax.data.tables.reader import has_column, read_table
from lmjax.data.tables.registry import table_format
from lmjax.data.text_files import read_lines
from lmjax.inference.loading import load
from lmjax.inference.model import Model, backend_of
from lmjax.inference.model_predictor import predictor_for_model
from lmjax.inference.zero_shot.by_embedding import UnlabelledTexts
from lmjax.inference.zero_shot.by_entailment import find_entailment_output
from lmjax.inference.zero_shot.candidates import Candidates, check_template, describe_candidates, require_distinct
from lmjax.inference.zero_shot.classifier import make_classifier
from lmjax.tasks.base.inputs import is_table, read_inputs
from lmjax.tasks.base.options import ReadOptions, TextOptions
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import EmptyInput
from lmjax.tasks.catalog import find_task
from lmjax.tasks.classify import Classify

_NO_ADAPTATION = "none"
_MAX_SAMPLED_INPUTS = 5000


@settings
class ZeroShotOptions(TaskModelOptions):
    """The labels that an embedder or an entailment model is to choose from, in place of a fine-tuned head's."""

    candidates: tuple[str, ...] = ()
    """Classify without examples, into these labels. Each is a name or 'name=description', or one file lists them."""
    template: str | None = None
    """Without examples: the sentence that each label is put in, such as 'This ticket is about {}.'"""
    unlabelled: str | None = None
    """Without examples: texts to adapt an embedder's labels to, or "none"; by default the input, if it is large."""


def refuse_zero_shot_settings(options: ZeroShotOptions) -> None:
    """Raises an error if a setting is given that has no meaning for a fine-tuned model."""
    refuse_settings(options, ["template", "unlabelled"], "is for classifying without examples", "Give `candidates`.")


def zero_shot_task(options: ZeroShotOptions) -> Classify:
    """Returns the task by which the files are read, and raises an error if the settings ask for what needs examples."""
    task = find_task(options.task or "classify").with_options(replace(options, labels=()))
    if not isinstance(task, Classify) or task.text_pair:
        raise UserError(
            "Without examples, a model can only give one label to one text. Give `task=classify`, and leave out"
            " `text_pair`, `label_separator` and `label_columns`."
        )
    refuse_settings(options, ["precision"], "needs the held-out answers of a fine-tuned model")
    if options.template is not None:
        check_template(options.template)
    return task


def read_candidates(values: Sequence[str]) -> dict[str, str]:
    """Returns each label's description, which may be empty. One value alone names a file of them."""
    if len(values) == 1:
        path = Path(values[0]).expanduser()
        require(
            path.is_file(),
            f"`candidates` takes two or more labels with spaces between, or a file, and {values[0]!r} is no file.",
        )
        pairs = _read_candidates_file(path)
    else:
        pairs = [_split_candidate(value) for value in values]
    require_distinct(name for name, _ in pairs)
    return dict(pairs)


def load_zero_shot_model(
    options: ZeroShotOptions, task: Classify, candidates: Candidates, inputs: Iterable[Example | EmptyInput]
) -> Model:
    """Loads the model, and makes it a classifier of the candidates. `labels` renames an entailment model's outputs.

    `inputs` are the rows that will be classified. They are read unless `unlabelled` is given.
    """
    text_by_label = describe_candidates(candidates)
    unlabelled = None
    if not options.unlabelled:
        texts = (example.texts[0] for example in inputs if isinstance(example, Example))
        unlabelled = UnlabelledTexts(reservoir_sample(texts, _MAX_SAMPLED_INPUTS), is_requested=False)
    elif options.unlabelled != _NO_ADAPTATION:
        unlabelled = UnlabelledTexts(_read_unlabelled(options.unlabelled, task.text, options), is_requested=True)

    model = load(options.model, options.dtype)
    if options.labels:
        model = _with_entailment_labels(model, options)
    return make_classifier(model, task, text_by_label, options.template, unlabelled)


def _with_entailment_labels(model: Model, options: ZeroShotOptions) -> Model:
    head = model.description.head
    if head:
        predictor = predictor_for_model(model, options.model, ReadOptions(labels=options.labels))
        head = replace(head, task=predictor.task)
    require(
        find_entailment_output(head) is not None,
        "Without examples, `labels` only names the outputs of an entailment model, one of them as entailment."
        " Give the labels to choose from as `candidates`.",
    )
    return Model(replace(model.description, head=head), model.tokenizer, backend_of(model).weights, model.dtype)


def _split_candidate(value: str) -> tuple[str, str]:
    name, _, description = value.partition("=")
    return name.strip(), description


def _read_candidates_file(path: Path) -> list[tuple[str, str]]:
    """Reads a table with the column "label", and perhaps "description", or else a candidate from each line."""
    if not table_format(path):
        return [_split_candidate(line) for line in read_lines(path, None) if line.strip()]
    if has_column(path, DEFAULT_OPTIONS, ["label"], "description"):
        rows = read_table(path, ["label", "description"], optional_columns=["description"])
        return [(row.cells[0], row.cells[1]) for row in rows]
    return [(row.cells[0], "") for row in read_table(path, ["label"])]


def _read_unlabelled(name: str, text_column: str, options: TextOptions) -> list[str]:
    """Reads a table as the command's other files are read. Any other file has a text on each line."""
    texts = []
    for path in find_files(name, "unlabelled"):
        file_options = TextOptions(encoding=options.encoding)
        if is_table(path, file_options, [text_column]):
            file_options = replace(options, data_format=None)
        texts += [row.cells[0] for row in read_inputs(path, [text_column], file_options, ReadingContext())]
    return texts
