"""The two files of settings: sentence_bert_config.json for the encoder, and config_sentence_transformers.json."""

from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import require
from lmjax.interop.sentence_transformers.modules import SCORES, TORCH_ACTIVATIONS, read_activation
from lmjax.interop.strict_settings import StrictSettings
from lmjax.io import limits
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json
from lmjax.models.embedder_config import EMPTY_PROMPTS, Activation, EmbedderConfig, Prompt
from lmjax.tokenizers.tokenizer import SETTINGS_FILE

MODEL_SETTINGS_FILE = "config_sentence_transformers.json"

_ENCODER_SETTINGS_FILE = "sentence_bert_config.json"
_OLD_ENCODER_SETTINGS_FILES = (
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_camembert_config.json",
    "sentence_albert_config.json",
    "sentence_xlm-roberta_config.json",
    "sentence_xlnet_config.json",
)
"""The early names of sentence_bert_config.json. sentence-transformers tries them all, whatever the model."""

_TASK_OUTPUTS = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "sequence-classification": ("logits", SCORES),
}
"""For each task of the Transformer module: which of the encoder's outputs it takes, and the name that it gives it."""
_TOKENIZER_ARGUMENTS = ("tokenizer_args", "processor_kwargs")
_MODEL_ARGUMENTS = ("model_args", "model_kwargs", "config_args", "config_kwargs")


class EncoderSettings(NamedTuple):
    """The settings of the Transformer module."""

    max_length: int | None
    lowercase: bool
    task: str


class ModelSettings(NamedTuple):
    """The content of config_sentence_transformers.json."""

    embedding: EmbedderConfig
    """Its prompts, similarity and `truncate_dim` come from this file. The other fields come from the modules."""
    activation: Activation | None
    """The function that a cross-encoder applies to its outputs."""
    is_cross_encoder: bool


def read_encoder_settings(folder: Path) -> EncoderSettings:
    """Reads the settings of the Transformer module from the folder that holds the encoder."""
    settings = StrictSettings.read_if_present(_encoder_settings_path(folder))
    settings.ignore("unpad_inputs", "backend", "cache_dir")
    task = settings.take_one_of("transformer_task", *_TASK_OUTPUTS)
    output, output_name = _TASK_OUTPUTS[task]
    settings.take_one_of("modality_config", {"text": {"method": "forward", "method_output_name": output}})
    settings.take_one_of("module_output_name", output_name)
    settings.take_one_of("processing_kwargs", {})
    lowercase = settings.take("do_lower_case", bool, False)

    lengths = []  # The first that is stated counts.
    for name in (*_TOKENIZER_ARGUMENTS, *_MODEL_ARGUMENTS):
        arguments = StrictSettings(settings.take(name, Any, {}), f"{settings.where}, {name}")
        arguments.ignore("trust_remote_code", "use_fast", "attn_implementation", "add_pooling_layer")
        if name in _TOKENIZER_ARGUMENTS:
            lengths.append(arguments.take("model_max_length", Any))
        arguments.refuse_others()
    lengths.append(settings.take("max_seq_length", Any))
    settings.refuse_others()
    if (folder / SETTINGS_FILE).exists():
        lengths.append(read_json(folder / SETTINGS_FILE).get("model_max_length"))
    length = next((length for length in lengths if length is not None), None)
    return EncoderSettings(_length_limit(length, settings.where), lowercase, task)


def write_encoder_settings(folder: Path, max_length: int | None) -> None:
    """Writes sentence_bert_config.json. It asks for no lower-casing, since the exported tokenizer does that itself."""
    write_json(folder / _ENCODER_SETTINGS_FILE, {"max_seq_length": max_length, "do_lower_case": False})


def read_model_settings(folder: Path) -> ModelSettings:
    """Reads config_sentence_transformers.json. A folder without that file has the defaults."""
    path = folder / MODEL_SETTINGS_FILE
    settings = StrictSettings.read_if_present(path)
    settings.ignore("__version__", "requirements", "keep_in_fp32_modules")
    model_type = settings.take_one_of("model_type", "SentenceTransformer", "CrossEncoder")
    prompts = StrictSettings(settings.take("prompts", Any, {}), f"{path}, prompts")
    embedding = EmbedderConfig(
        prompts=tuple(Prompt(name, prompts.take(name, str, "")) for name in prompts.names),
        default_prompt_name=settings.take("default_prompt_name", str),
        similarity=settings.take("similarity_fn_name", str),
        truncate_dim=settings.take("truncate_dim", int),
    )
    activation_class = settings.take("activation_fn", str)
    settings.refuse_others()
    require(
        embedding.default_prompt_name in (None, *EMPTY_PROMPTS, *prompts.names),
        f"{path}: default_prompt_name={embedding.default_prompt_name!r:.60} is not among its prompts.",
    )
    require(
        embedding.truncate_dim is None or embedding.truncate_dim > 0,
        f"{path}: truncate_dim cannot be {embedding.truncate_dim}.",
    )
    activation = None
    if activation_class is not None:
        activation = read_activation(activation_class, "activation_fn", path)
    return ModelSettings(embedding, activation, is_cross_encoder=model_type == "CrossEncoder")


def write_model_settings(folder: Path, settings: ModelSettings) -> None:
    """Writes config_sentence_transformers.json."""
    embedding = settings.embedding
    content: dict[str, Any] = {
        "model_type": "CrossEncoder" if settings.is_cross_encoder else "SentenceTransformer",
        "prompts": {prompt.name: prompt.text for prompt in embedding.prompts},
        "default_prompt_name": embedding.default_prompt_name,
    }
    if settings.activation:
        content["activation_fn"] = TORCH_ACTIVATIONS[settings.activation]
    if embedding.similarity:
        content["similarity_fn_name"] = embedding.similarity
    if embedding.truncate_dim:
        content["truncate_dim"] = embedding.truncate_dim
    write_json(folder / MODEL_SETTINGS_FILE, content)


def _encoder_settings_path(folder: Path) -> Path:
    for name in (_ENCODER_SETTINGS_FILE, *_OLD_ENCODER_SETTINGS_FILES):
        if (folder / name).exists():
            return folder / name
    return folder / _ENCODER_SETTINGS_FILE


def _length_limit(stated: Any, where: object) -> int | None:
    """Returns the stated limit on a text's tokens, or None if there is none. A huge number stands for no limit."""
    if stated is None:
        return None
    if type(stated) in (int, float) and stated > limits.current().dimension:
        return None
    require(type(stated) is int and stated > 0, f"{where}: max_seq_length cannot be {stated!r:.60}.")
    return stated
