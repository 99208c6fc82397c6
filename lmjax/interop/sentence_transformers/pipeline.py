"""What a sentence-transformers folder adds to a transformers model: the modules and settings around the encoder.

Each setting is followed, known to leave the outputs as they are, or refused by name.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.interop.hf.heads import PROBLEM_TYPES, TaskHead
from lmjax.interop.hf.reading import config_file
from lmjax.interop.hf.stated_settings import StatedSettings
from lmjax.interop.sentence_transformers import modules as sentence_modules
from lmjax.interop.sentence_transformers.modules import SCORES, SENTENCE, TORCH_ACTIVATIONS, Module, read_activation
from lmjax.io import limits
from lmjax.io.model_files import load_json, read_json, read_small_file, referenced_path
from lmjax.io.storage import write_json, write_text
from lmjax.models.sentence_embedding import EMPTY_PROMPTS, Activation, EmbedderConfig, EmbeddingLayer, Prompt
from lmjax.tokenizers.tokenizer import SETTINGS_FILE

MODULES_FILE = "modules.json"
MODEL_SETTINGS_FILE = "config_sentence_transformers.json"
_OLD_FAMILIES = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_ENCODER_SETTINGS_FILES = tuple(f"sentence_{family}_config.json" for family in ("bert", *_OLD_FAMILIES))

_READERS = {
    "Dense": sentence_modules.read_dense,
    "LayerNorm": sentence_modules.read_layer_norm,
    "Normalize": sentence_modules.read_normalize,
}
_SUPPORTED = ("Transformer", "Pooling", *_READERS, "Dropout")
_CLASSES = {"dense": "Dense", "layer_norm": "LayerNorm", "normalize": "Normalize"}
_TASK_OUTPUTS = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "sequence-classification": ("logits", SCORES),
}
"""For each task of the Transformer module: which of the encoder's outputs it takes, and the name that it gives it."""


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


class _Listed(NamedTuple):
    """An entry of modules.json."""

    kind: str
    folder: str


def encoder_folder(folder: Path) -> Path:
    """Gives the folder of the encoder's own files, which early versions of sentence-transformers put in a subfolder."""
    listing = folder / MODULES_FILE
    if not listing.exists():
        return folder
    return referenced_path(listing, str(Path(_read_listing(listing)[0].folder, "config.json"))).parent


def read_pipeline(folder: Path) -> Pipeline:
    listing = folder / MODULES_FILE
    if not listing.exists():
        return Pipeline()
    _, *listed = _read_listing(listing)
    encoder = encoder_folder(folder)
    max_length, lowercase, task = _read_encoder_settings(encoder)
    embedding, activation, is_cross_encoder = _read_model_settings(folder / MODEL_SETTINGS_FILE)
    pipeline = Pipeline(
        max_length=max_length, lowercase=lowercase, activation=activation, is_cross_encoder=is_cross_encoder
    )
    if not listed:
        require(
            not embedding.default_prompt,
            f"{folder / MODEL_SETTINGS_FILE}: default_prompt_name is not supported without a Pooling module.",
        )
        return pipeline
    require(task == "feature-extraction", f"{listing} lists Pooling after a Transformer whose task is {task}.")

    paths = [referenced_path(listing, str(Path(entry.folder, "config.json"))) for entry in listed]
    pooling, include_prompt = sentence_modules.read_pooling(paths[0])
    modules = [_READERS[entry.kind](path, listing) for entry, path in zip(listed[1:], paths[1:], strict=True)]
    head = None
    if is_cross_encoder or (not embedding.truncate_dim and _ends_in_classifier(modules, encoder)):
        head = _read_head(modules, is_cross_encoder, listing)
        modules.pop()
    require(
        all(module.output_name == SENTENCE for module in modules),
        f"{listing}: module_output_name={SCORES!r} is supported only in the last module of a cross-encoder.",
    )
    normalize = bool(modules) and modules[-1].layer.kind == "normalize"
    if normalize:
        modules.pop()
    embedding = replace(
        embedding,
        pooling=pooling,
        include_prompt=include_prompt,
        layers=tuple(module.layer for module in modules),
        normalize=normalize,
        max_length=max_length,
    )
    return replace(pipeline, embedding=embedding, weights=_named_weights(modules), head=head)


def _read_listing(path: Path) -> list[_Listed]:
    """Gives the modules that act in inference: a Transformer, and then either none or a Pooling and its followers."""
    entries = load_json(read_small_file(path), path)
    require(isinstance(entries, list) and entries, f"{path} is no list of modules.")
    limits.check("layers", len(entries), path, "the number of modules")
    listed = []
    for entry in entries:
        settings = StatedSettings(entry, path)
        settings.ignore("idx", "name", "kwargs")  # the last names arguments that a caller may pass to the module
        full_name = settings.take("type", str, "")
        folder = settings.take("path", str, "")
        settings.refuse_others()
        kind = full_name.rpartition(".")[2]
        require(
            full_name.startswith("sentence_transformers.") and kind in _SUPPORTED,
            f"{path} lists the module {full_name!r:.120}, which is not supported. Supported: {', '.join(_SUPPORTED)}."
            f" To use the encoder alone, give a copy of the folder without {MODULES_FILE}.",
        )
        if kind != "Dropout":
            listed.append(_Listed(kind, folder))
    kinds = [entry.kind for entry in listed]
    require(
        kinds[:2] in (["Transformer"], ["Transformer", "Pooling"]) and all(kind in _READERS for kind in kinds[2:]),
        f"{path} lists {', '.join(kinds)}, an order that is not supported."
        " One Transformer must come first, and one Pooling second.",
    )
    return listed


def _read_encoder_settings(folder: Path) -> tuple[int | None, bool, str]:
    """Gives the Transformer module's length limit, whether it lower-cases texts, and its task."""
    paths = [folder / name for name in _ENCODER_SETTINGS_FILES]
    settings = StatedSettings.read_if_present(next((path for path in paths if path.exists()), paths[0]))
    settings.ignore("unpad_inputs", "backend", "cache_dir")
    task = settings.require_one_of("transformer_task", *_TASK_OUTPUTS)
    output, output_name = _TASK_OUTPUTS[task]
    settings.require_one_of("modality_config", {"text": {"method": "forward", "method_output_name": output}})
    settings.require_one_of("module_output_name", output_name)
    settings.require_one_of("processing_kwargs", {})
    lowercase = settings.take("do_lower_case", bool, False)

    lengths = []  # the first that is stated counts
    for name in ("tokenizer_args", "processor_kwargs", "model_args", "model_kwargs", "config_args", "config_kwargs"):
        arguments = StatedSettings(settings.take(name, Any, {}), f"{settings.where}, {name}")
        arguments.ignore("trust_remote_code", "use_fast", "attn_implementation", "add_pooling_layer")
        if name in ("tokenizer_args", "processor_kwargs"):
            lengths.append(arguments.take("model_max_length", Any))
        arguments.refuse_others()
    lengths.append(settings.take("max_seq_length", Any))
    settings.refuse_others()
    if (folder / SETTINGS_FILE).exists():
        lengths.append(read_json(folder / SETTINGS_FILE).get("model_max_length"))

    length = next((length for length in lengths if length is not None), None)
    if length is None or (type(length) in (int, float) and length > limits.current().dimension):
        return None, lowercase, task  # a huge number stands for no limit
    require(type(length) is int and length > 0, f"{settings.where}: max_seq_length cannot be {length!r:.60}.")
    return length, lowercase, task


def _read_model_settings(path: Path) -> tuple[EmbedderConfig, Activation | None, bool]:
    """Gives the settings of an embedding, a cross-encoder's activation, and whether the model is a cross-encoder."""
    settings = StatedSettings.read_if_present(path)
    settings.ignore("__version__", "requirements", "keep_in_fp32_modules")
    is_cross_encoder = settings.require_one_of("model_type", "SentenceTransformer", "CrossEncoder") == "CrossEncoder"
    stated_prompts = StatedSettings(settings.take("prompts", Any, {}), f"{path}, prompts")
    prompts = tuple(Prompt(name, stated_prompts.take(name, str, "")) for name in stated_prompts.names)
    embedding = EmbedderConfig(
        prompts=prompts,
        default_prompt_name=settings.take("default_prompt_name", str),
        similarity=settings.take("similarity_fn_name", str),
        truncate_dim=settings.take("truncate_dim", int),
    )
    activation = settings.take("activation_fn", str)
    settings.refuse_others()
    require(
        embedding.default_prompt_name in (None, *EMPTY_PROMPTS, *(prompt.name for prompt in prompts)),
        f"{path}: default_prompt_name={embedding.default_prompt_name!r:.60} is not among its prompts.",
    )
    require(
        embedding.truncate_dim is None or embedding.truncate_dim > 0,
        f"{path}: truncate_dim cannot be {embedding.truncate_dim}.",
    )
    if activation is None:
        return embedding, None, is_cross_encoder
    return embedding, read_activation(activation, "activation_fn", path), is_cross_encoder


def _is_linear(module: Module) -> bool:
    return module.layer.kind == "dense" and module.layer.activation == "identity" and not module.layer.residual


def _ends_in_classifier(modules: list[Module], encoder: Path) -> bool:
    """Tells whether the last module is a linear layer whose outputs config.json names, as in a classifier's export."""
    if not (modules and _is_linear(modules[-1])):
        return False
    config = read_json(config_file(encoder))
    labels = config.get("id2label")
    return bool(config.get("problem_type")) and isinstance(labels, dict) and len(labels) == modules[-1].layer.width


def _read_head(modules: list[Module], is_cross_encoder: bool, listing: Path) -> Params:
    """Gives the last module's kernel and bias. The bias is zeros if the module has none."""
    output_name = SCORES if is_cross_encoder else SENTENCE
    if not (modules and _is_linear(modules[-1]) and modules[-1].output_name == output_name):
        raise UserError(
            f"{listing}: the last module must be a Dense one with module_output_name={output_name!r},"
            " whose activation_function is Identity."
        )
    weights = modules[-1].weights
    zero_bias = 0 * weights["kernel"][0]
    return {"bias": zero_bias} | weights


def read_pipeline_head(config_path: Path, outputs: int) -> TaskHead:
    """Gives the kind and the labels of a head that is a Dense module. They stand in config.json, as in transformers."""
    config = read_json(config_path)
    names = config.get("id2label")
    numbers = [str(number) for number in range(outputs)]
    if not isinstance(names, dict) or len(names) != outputs:
        names = {number: f"LABEL_{number}" for number in numbers}
    require(all(number in names for number in numbers), f"{config_path}: id2label does not number its labels from 0.")
    labels = tuple(str(names[number]) for number in numbers)
    problem_type = config.get("problem_type")
    if problem_type == PROBLEM_TYPES["labels"]:
        return TaskHead("labels", labels)
    if outputs == 1:
        return TaskHead("number", labels)
    require(problem_type != "regression", f"{config_path}: problem_type='regression' is supported for one output only.")
    return TaskHead("label", labels)


def label_settings(head: TaskHead) -> dict[str, Any]:
    """Gives the entries of config.json that `read_pipeline_head` reads."""
    return {
        "id2label": dict(enumerate(head.labels)),
        "label2id": {label: number for number, label in enumerate(head.labels)},
        "problem_type": PROBLEM_TYPES[head.kind],
    }


def _named_weights(modules: list[Module]) -> Params:
    """Gives the modules' weights under the names that `EmbeddingLayers` uses."""
    weights = {f"layer_{number}": module.weights for number, module in enumerate(modules)}
    weights |= {f"residual_{number}": module.residual_weights for number, module in enumerate(modules)}
    return {name: tensors for name, tensors in weights.items() if tensors}


def write_pipeline(folder: Path, pipeline: Pipeline, encoder_width: int) -> None:
    """Adds the files to a transformers model's folder, in the layout that all versions since 2 read."""
    embedding = pipeline.embedding
    assert embedding is not None
    require(
        embedding.is_supported,
        f"The model was saved without its own pooling ({embedding.pooling}). Export the original folder instead.",
    )
    weights, head = jax.device_get((pipeline.weights, pipeline.head))
    modules = [
        Module(layer, weights.get(f"layer_{number}", {}), weights.get(f"residual_{number}", {}))
        for number, layer in enumerate(embedding.layers)
    ]
    if embedding.normalize:
        modules.append(Module(EmbeddingLayer("normalize")))
    if head:
        output_name = SCORES if pipeline.is_cross_encoder else SENTENCE
        modules.append(Module(EmbeddingLayer("dense", len(head["bias"])), head, {}, output_name))

    listed = [_Listed("Transformer", ""), _Listed("Pooling", "1_Pooling")]
    sentence_modules.write_pooling(folder / "1_Pooling", embedding, encoder_width)
    for module in modules:
        kind = _CLASSES[module.layer.kind]
        listed.append(_Listed(kind, f"{len(listed)}_{kind}"))
        sentence_modules.write_module(folder / listed[-1].folder, module)
    entries = [
        {"idx": number, "name": str(number), "path": entry.folder, "type": f"sentence_transformers.models.{entry.kind}"}
        for number, entry in enumerate(listed)
    ]
    write_text(folder / MODULES_FILE, [json.dumps(entries, indent=2), "\n"])
    # Lower-casing is a step of the tokenizer that has been written.
    write_json(folder / _ENCODER_SETTINGS_FILES[0], {"max_seq_length": pipeline.max_length, "do_lower_case": False})
    write_json(folder / MODEL_SETTINGS_FILE, _model_settings(pipeline, embedding))


def _model_settings(pipeline: Pipeline, embedding: EmbedderConfig) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "model_type": "CrossEncoder" if pipeline.is_cross_encoder else "SentenceTransformer",
        "prompts": {prompt.name: prompt.text for prompt in embedding.prompts},
        "default_prompt_name": embedding.default_prompt_name,
    }
    if pipeline.activation:
        settings["activation_fn"] = TORCH_ACTIVATIONS[pipeline.activation]
    if embedding.similarity:
        settings["similarity_fn_name"] = embedding.similarity
    if embedding.truncate_dim and not pipeline.head:  # it would cut the head's outputs
        settings["truncate_dim"] = embedding.truncate_dim
    return settings
