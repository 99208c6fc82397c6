"""The README.md of an export, in the hub's format. It names the labels, and none of the user's texts or paths."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.training_record import TrainingRecord
from lmjax.interop.hf.model_card import CARD_FILE
from lmjax.io.storage import write_text

_TITLES = {
    "text-classification": "Text classifier",
    "text-ranking": "Reranker",
    "token-classification": "Tagger",
    "question-answering": "Extractive question answering",
    "sentence-similarity": "Sentence embedder",
}
"""The card's title for each of the hub's pipeline tags."""
_CHECK_KEYS = ("examples", "largest_difference", "mean_cosine", "source_score", "score")
"""The keys of an ONNX export's result that compare it with its source."""


def write_model_card(
    folder: Path, description: ModelDescription, record: TrainingRecord, export: Mapping[str, Any]
) -> None:
    """Writes the card into an export's folder, which already has the model. `export` is the command's result."""
    tag = _pipeline_tag(description)
    library, program = _loading_program(folder, description, export)
    sections = [
        _metadata(record, tag, library, export),
        f"# {_title(description, tag)}",
        _origin(description, record),
        *_labels(description),
        *_scores(record),
        *_check(export),
        "## Load it",
        "`NAME` stands for this folder, or for its name on the hub.",
        f"```python\n{program}\n```",
        *_onnx_requirements(library, export),
    ]
    write_text(folder / CARD_FILE, ["\n\n".join(sections), "\n"])


def _pipeline_tag(description: ModelDescription) -> str | None:
    head = description.head
    if not head:
        return "sentence-similarity" if description.embedding else None
    if head.activation:
        return "text-ranking"
    if head.task.is_tagger:
        return "token-classification"
    if head.prompt or not head.task.transformers_head:
        return None
    if head.task.uses_token_outputs:
        return "question-answering"
    return "text-classification"


def _title(description: ModelDescription, tag: str | None) -> str:
    if description.head and description.head.task.target_scale and not description.head.activation:
        return "Text regressor"
    return _TITLES.get(tag or "", "Language model")


def _metadata(record: TrainingRecord, tag: str | None, library: str, export: Mapping[str, Any]) -> str:
    """Returns the YAML that the hub reads. JSON's strings and lists are YAML too."""
    tags = ["lmjax"]
    if export["format"] == "onnx":
        tags.append("onnx")
    entries = {"library_name": library, "pipeline_tag": tag, "base_model": record.base_model, "tags": tags}
    lines = [f"{key}: {json.dumps(value)}" for key, value in entries.items() if value]
    return "\n".join(["---", *lines, "---"])


def _origin(description: ModelDescription, record: TrainingRecord) -> str:
    sentences = [f"This model was exported by lmjax, and its encoder is {description.config.noun}."]
    if record.base_model:
        sentences.append(f"Its base model is `{record.base_model}`.")
    if record.teacher_base_model:
        sentences.append(f"It was distilled from a model whose base is `{record.teacher_base_model}`.")
    if record.train_examples:
        sentences.append(f"Its last run trained on {record.train_examples:,} examples.")
    elif record.steps:
        sentences.append(f"Its last run trained for {record.steps:,} steps.")
    return " ".join(sentences)


def _labels(description: ModelDescription) -> list[str]:
    """Lists the labels as JSON on one line of a code block, where no label can act as Markdown or HTML."""
    if not (description.head and description.head.task.output_labels):
        return []
    labels = json.dumps(list(description.head.task.output_labels), ensure_ascii=False)
    return ["## Labels", f"```json\n{labels}\n```"]


def _scores(record: TrainingRecord) -> list[str]:
    if not record.scores:
        return []
    examples = "examples"
    if record.scored_examples:
        examples = f"{record.scored_examples:,} examples"
    sentence = f"The run measured these on {examples} that it held out."
    if record.is_out_of_fold:
        sentence = (
            f"The run measured these on its {examples}, out of fold. They are from two models that each saw half of"
            " the rows, so this one should score higher."
        )
    if record.score_name:
        sentence += f" The teacher's and the student's score is `{record.score_name}`."
        sentence += " `speedup` compares the two under JAX, in float32."
    return ["## Scores", sentence, _table({score.name: score.value for score in record.scores})]


def _check(export: Mapping[str, Any]) -> list[str]:
    if export["format"] != "onnx":
        return []
    precision = "int8" if export["int8"] else "float32"
    figures = {key: export[key] for key in _CHECK_KEYS if key in export}
    sentence = f"The graphs are in {precision}. The export compared them with their source."
    if "score" in figures:
        sentence += " `source_score` and `score` are the task's main score before and after."
    return ["## ONNX", sentence, _table(figures)]


def _onnx_requirements(library: str, export: Mapping[str, Any]) -> list[str]:
    if export["format"] != "onnx":
        return []
    in_lmjax = "With its extra `onnx`, lmjax runs the folder without JAX, in its commands or by `lmjax.load`."
    if library == "lmjax":
        return [in_lmjax]
    return [f"That program needs `optimum-onnx[onnxruntime]`. {in_lmjax}"]


def _table(figures: Mapping[str, float]) -> str:
    rows = [f"| `{name}` | {value:.4g} |" for name, value in figures.items()]
    return "\n".join(["| Measure | Value |", "|---|---|", *rows])


def _loading_program(folder: Path, description: ModelDescription, export: Mapping[str, Any]) -> tuple[str, str]:
    """Returns the library that the export is written for, and a program that loads it there as `model`."""
    architecture = export["architecture"]
    is_onnx = export["format"] == "onnx"
    if architecture == "CrossEncoder" or (architecture and (folder / "modules.json").exists()):
        name = "CrossEncoder" if architecture == "CrossEncoder" else "SentenceTransformer"
        backend = ', backend="onnx"' if is_onnx else ""
        return "sentence-transformers", f'from sentence_transformers import {name}\n\nmodel = {name}("NAME"{backend})'
    if not architecture:
        return "lmjax", 'import lmjax\n\nmodel = lmjax.load("NAME")'

    imports = f"from transformers import AutoTokenizer, {architecture}"
    if is_onnx:
        task = architecture.partition("For")[2] if description.head else "FeatureExtraction"
        architecture = f"ORTModelFor{task}"
        imports = f"from optimum.onnxruntime import {architecture}\nfrom transformers import AutoTokenizer"
    loads = f'tokenizer = AutoTokenizer.from_pretrained("NAME")\nmodel = {architecture}.from_pretrained("NAME")'
    return "transformers", f"{imports}\n\n{loads}"
