"""Refuses fine-tuning settings that do not suit the model or the task. Nothing here chooses a value."""

from dataclasses import replace

from lmjax.common.errors import require
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.summaries import ModelSummary
from lmjax.models.encoder_config import EncoderConfig, is_word_vectors, takes_word_vectors
from lmjax.models.pooling import POOLERS
from lmjax.models.readout_config import ReadoutConfig
from lmjax.tasks.base.task import Task
from lmjax.tasks.text_to_text import NEEDS_DECODER


def check_encoder_settings(config: FinetuneConfig, encoder: EncoderConfig) -> None:
    """Raises an error for a setting that this kind of encoder cannot follow."""
    if not takes_word_vectors(encoder):
        require(
            not config.model or config.vector_width is None,
            "`vector_width` is for random word vectors, and `model` has its own.",
        )
        require(
            not config.vectors,
            f"`vectors` go beside ELMo, not {encoder.noun}. To use them alone, give them as `model`.",
        )
    if config.lora:
        require(encoder.supports_lora, f"`lora` is for a transformer, not {encoder.noun}.")
    if config.layers == "mix":
        require(
            encoder.is_contextual, "Word vectors have no layers to mix, nor has a static embedder. Leave out `layers`."
        )


def check_no_readout_needed(readout: ReadoutConfig, encoder: EncoderConfig) -> None:
    """Raises an error if a run without a readout needs one, or has settings for one."""
    require(not is_word_vectors(encoder), "Word vectors need a readout. The simplest is `readout.kind=bag`.")
    require(replace(readout, kind=None) == ReadoutConfig(), "The `readout` settings need a `readout.kind`.")


def check_head_settings(config: FinetuneConfig, model: ModelSummary, task: Task, readout: ReadoutConfig | None) -> None:
    """Raises an error for a setting of the head, the readout or the loss that has no meaning in this run."""
    encoder = model.description.config
    require(
        encoder.is_contextual or is_word_vectors(encoder) or not task.uses_token_outputs,
        f"A static embedder gives a text one vector, and the task {task.name} needs one for each token."
        " Give a transformer, ELMo or word vectors.",
    )
    if config.label_smoothing:
        require(task.supports_label_smoothing, "`label_smoothing` has no meaning for this head.")
    if readout:
        _check_readout(readout, encoder, task)
    elif encoder.is_feature_extractor:
        require(
            not (config.vectors or config.vector_width), "Word vectors join ELMo in a readout. Give `readout.kind`."
        )
    if task.needs_decoder:
        require("decoder" in model.parts, NEEDS_DECODER)
        require(
            config.as_text is not False and not needs_head(config, readout),
            f"The task {task.name} trains the whole model, and takes none of `as_text=false`, `freeze`, `lora`,"
            " `pooling`, `layers=mix`, `windows` and a readout.",
        )
    if config.as_text:
        require("decoder" in model.parts, "`as_text` needs an encoder-decoder, such as T5.")
        require(task.can_be_text, "`as_text` is for tasks with one label to a row, stsb and squad.")
        require(
            not needs_head(config, readout),
            "`as_text` trains the whole model, and takes none of `freeze`, `lora`, `pooling`, `layers=mix`,"
            " `class_weights`, `windows` and a readout.",
        )
    if config.pooling:
        require(task.uses_pooled_output, f"`pooling` has no meaning for the task {task.name}. Leave it out.")


def needs_head(config: FinetuneConfig, readout: ReadoutConfig | None) -> bool:
    """Returns whether any setting applies only to a head on the encoder, and not to a decoder that writes answers."""
    mixes_layers = config.layers == "mix"
    return any(
        [readout, config.freeze, config.lora, config.pooling, mixes_layers, config.class_weights, config.windows]
    )


def check_pooling(pooling: str, readout: ReadoutConfig | None, encoder: EncoderConfig) -> None:
    """Raises an error if the readout, or else the encoder, cannot pool its tokens in this way."""
    first_token_poolings = ("cls", *POOLERS)
    choices = ["mean", "cls", "last", *map(str, POOLERS)]
    if readout:
        choices = ["mean", "max", "sum"]
    elif not encoder.is_contextual:
        choices = ["mean"]
    require(pooling in choices, f"`pooling` must be one of {', '.join(choices)} for this model.")
    require(
        not (encoder.causal and pooling in first_token_poolings),
        f"`pooling={pooling}` reads the first token, which in a causal model sees no other. Use last.",
    )


def _check_readout(readout: ReadoutConfig, encoder: EncoderConfig, task: Task) -> None:
    has_context = encoder.is_contextual or readout.kind in ("bilstm", "reader")
    needs_context = task.uses_token_outputs and not task.is_tagger
    require(
        has_context or not needs_context,
        f"The {readout.kind} readout lets no word see another, which the task {task.name} needs. Use bilstm or reader.",
    )
    require(
        encoder.reads_words or not readout.characters,
        "`readout.characters` is for word vectors and ELMo. A transformer reads subwords.",
    )
