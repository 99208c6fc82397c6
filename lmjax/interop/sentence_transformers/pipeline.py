"""Reading and writing all that a sentence-transformers folder adds to a transformers model.

Each setting is followed, known to leave the outputs as they are, or refused by name.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import jax

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.interop.hf.heads import TaskHead, default_labels
from lmjax.interop.hf.reading import config_file
from lmjax.interop.sentence_transformers.listing import (
    MODULES_FILE,
    STATIC_EMBEDDING,
    ListedModule,
    encoder_folder,
    read_listing,
    write_listing,
)
from lmjax.interop.sentence_transformers.modules import (
    SCORES,
    SENTENCE,
    Module,
    read_dense,
    read_layer_norm,
    read_normalize,
    read_pooling,
    write_module,
    write_pooling,
)
from lmjax.interop.sentence_transformers.settings_files import (
    MODEL_SETTINGS_FILE,
    ModelSettings,
    read_encoder_settings,
    read_model_settings,
    write_encoder_settings,
    write_model_settings,
)
from lmjax.io.model_files import read_json
from lmjax.models.embedder_config import Activation, EmbedderConfig, EmbeddingLayer
from lmjax.tokenizers.tokenizer_settings import read_optional_json

_READER_BY_CLASS = {"Dense": read_dense, "LayerNorm": read_layer_norm, "Normalize": read_normalize}
_CLASS_BY_KIND = {"dense": "Dense", "layer_norm": "LayerNorm", "normalize": "Normalize"}


@dataclass(frozen=True)
class Pipeline:
    """All that a folder's sentence-transformers files say. A folder without them has the defaults."""

    embedding: EmbedderConfig | None = None
    weights: Params = field(default_factory=dict)
    """The weights of the dense layers and norms that follow the pooling."""
    head: Params | None = None
    """The kernel and the bias of a last Dense module that gives a task's outputs, and so is no part of `embedding`."""
    max_length: int | None = None
    lowercase: bool = False
    activation: Activation | None = None
    """What config_sentence_transformers.json says to apply to a cross-encoder's outputs."""
    is_cross_encoder: bool = False


def read_pipeline(folder: Path) -> Pipeline:
    """Reads the modules and settings around the encoder."""
    listing = folder / MODULES_FILE
    if not listing.exists():
        return Pipeline()
    encoder_entry, *after_encoder = read_listing(listing)
    embedding, activation, is_cross_encoder = read_model_settings(folder)
    if encoder_entry.class_name == STATIC_EMBEDDING:
        require(not is_cross_encoder, f"{listing} lists a {STATIC_EMBEDDING}, which cannot be a CrossEncoder.")
        return _with_modules(Pipeline(), embedding, after_encoder, listing)

    max_length, lowercase, task = read_encoder_settings(encoder_folder(folder))
    pipeline = Pipeline(
        max_length=max_length, lowercase=lowercase, activation=activation, is_cross_encoder=is_cross_encoder
    )
    if not after_encoder:
        require(
            not embedding.default_prompt,
            f"{folder / MODEL_SETTINGS_FILE}: default_prompt_name is not supported without a Pooling module.",
        )
        return pipeline
    require(task == "feature-extraction", f"{listing} lists Pooling after a Transformer whose task is {task}.")

    pooling_entry, *after_pooling = after_encoder
    pooling, include_prompt = read_pooling(pooling_entry.config_path(listing))
    embedding = replace(embedding, pooling=pooling, include_prompt=include_prompt, max_length=max_length)
    return _with_modules(pipeline, embedding, after_pooling, listing)


def _with_modules(
    pipeline: Pipeline, embedding: EmbedderConfig, entries: list[ListedModule], listing: Path
) -> Pipeline:
    """Reads the modules after the pooling, and returns the pipeline with them as its embedding's layers or its head."""
    modules = [_READER_BY_CLASS[entry.class_name](entry.config_path(listing), listing) for entry in entries]
    encoder = encoder_folder(listing.parent)
    head = None
    if pipeline.is_cross_encoder or (not embedding.truncate_dim and _ends_in_classifier(modules, encoder)):
        head = _head_weights(modules, pipeline.is_cross_encoder, listing)
        modules.pop()
    require(
        all(module.output_name == SENTENCE for module in modules),
        f"{listing}: module_output_name={SCORES!r} is supported only in the last module of a cross-encoder.",
    )
    normalize = bool(modules) and modules[-1].layer.kind == "normalize"
    if normalize:
        modules.pop()
    embedding = replace(embedding, layers=tuple(module.layer for module in modules), normalize=normalize)
    return replace(pipeline, embedding=embedding, weights=_layer_weights(modules), head=head)


def read_pipeline_head(config_path: Path, num_outputs: int) -> TaskHead:
    """Describes a head that is a Dense module. Its labels and problem type stand in the encoder's config.json."""
    hf_config = read_json(config_path)
    id2label = hf_config.get("id2label")
    labels = default_labels(num_outputs)
    if isinstance(id2label, dict) and len(id2label) == num_outputs:
        ids = [str(index) for index in range(num_outputs)]
        require(all(id_ in id2label for id_ in ids), f"{config_path}: id2label does not number its labels from 0.")
        labels = tuple(str(id2label[id_]) for id_ in ids)
    problem_type = hf_config.get("problem_type")
    if problem_type == "multi_label_classification":
        return TaskHead("multi_label_classification", labels)
    if num_outputs == 1:
        return TaskHead("regression", labels)
    require(problem_type != "regression", f"{config_path}: problem_type='regression' is supported for one output only.")
    return TaskHead("single_label_classification", labels)


def write_pipeline(folder: Path, pipeline: Pipeline, encoder_width: int, is_static: bool = False) -> None:
    """Adds the files to a transformers model's folder, in the layout that all versions since 2 read.

    With `is_static`, the folder is that of a static embedder, which pools by itself.
    """
    embedding = pipeline.embedding
    assert embedding is not None
    require(
        embedding.is_supported,
        f"The model was saved without its own pooling ({embedding.pooling}). Export the original folder instead.",
    )
    weights = jax.device_get(pipeline.weights)
    modules = [
        Module(layer, weights.get(f"layer_{index}", {}), weights.get(f"residual_{index}", {}))
        for index, layer in enumerate(embedding.layers)
    ]
    if embedding.normalize:
        modules.append(Module(EmbeddingLayer("normalize")))
    if pipeline.head:
        layer = EmbeddingLayer("dense", width=len(pipeline.head["bias"]))
        output_name = _head_output_name(pipeline.is_cross_encoder)
        modules.append(Module(layer, jax.device_get(pipeline.head), output_name=output_name))
        embedding = replace(embedding, truncate_dim=None)  # It would cut the head's outputs.

    if is_static:
        entries = [ListedModule(STATIC_EMBEDDING, ".")]
    else:
        entries = [ListedModule("Transformer", ""), ListedModule("Pooling", "1_Pooling")]
        write_encoder_settings(folder, pipeline.max_length)
        write_pooling(folder / "1_Pooling", embedding, encoder_width)
    for module in modules:
        class_name = _CLASS_BY_KIND[module.layer.kind]
        subfolder = f"{len(entries)}_{class_name}"
        write_module(folder / subfolder, module)
        entries.append(ListedModule(class_name, subfolder))
    write_listing(folder, entries)
    write_model_settings(folder, ModelSettings(embedding, pipeline.activation, pipeline.is_cross_encoder))


def _head_output_name(is_cross_encoder: bool) -> str:
    return SCORES if is_cross_encoder else SENTENCE


def _ends_in_linear_layer(modules: list[Module]) -> bool:
    if not modules:
        return False
    layer = modules[-1].layer
    return layer.kind == "dense" and layer.activation == "identity" and not layer.residual


def _ends_in_classifier(modules: list[Module], encoder: Path) -> bool:
    """Returns whether the last module is a linear layer whose outputs config.json names, as in an export."""
    if not _ends_in_linear_layer(modules):
        return False
    hf_config = read_optional_json(config_file(encoder))  # A StaticEmbedding need not have one.
    labels = hf_config.get("id2label")
    return bool(hf_config.get("problem_type")) and isinstance(labels, dict) and len(labels) == modules[-1].layer.width


def _head_weights(modules: list[Module], is_cross_encoder: bool, listing: Path) -> Params:
    """Returns the last module's kernel and bias. The bias is zeros if the module has none."""
    output_name = _head_output_name(is_cross_encoder)
    require(
        _ends_in_linear_layer(modules) and modules[-1].output_name == output_name,
        f"{listing}: the last module must be a Dense one with module_output_name={output_name!r},"
        " whose activation_function is Identity.",
    )
    weights = modules[-1].weights
    zero_bias = 0 * weights["kernel"][0]
    return {"bias": zero_bias} | weights


def _layer_weights(modules: list[Module]) -> Params:
    """Returns the modules' weights under the names that `EmbeddingLayers` uses."""
    weights = {}
    for index, module in enumerate(modules):
        if module.weights:
            weights[f"layer_{index}"] = module.weights
        if module.residual_weights:
            weights[f"residual_{index}"] = module.residual_weights
    return weights
