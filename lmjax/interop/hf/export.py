"""Writing a model as transformers reads it."""

from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from safetensors import SafetensorError
from safetensors.numpy import save_file
from tokenizers import pre_tokenizers, processors

from lmjax.common.arrays import Params
from lmjax.common.errors import RunError, UserError, require
from lmjax.interop.hf.config import Settings, family_of, first_position, fits_masked_lm, misfits, write_settings
from lmjax.interop.hf.families import FAMILIES
from lmjax.interop.hf.generation_config import write_generation
from lmjax.interop.hf.heads import PROBLEM_TYPES, TaskHead
from lmjax.interop.hf.reading import Checkpoint
from lmjax.interop.hf.tensors import Link, link
from lmjax.io.storage import write_json
from lmjax.models.transformer_config import FamilyName, TransformerConfig
from lmjax.tokenizers.tokenizer import Tokenizer

HEADLESS = "`head=false` writes the encoder alone."
_TASK_CLASSES = {"tags": "ForTokenClassification", "span": "ForQuestionAnswering"}


def export_model(folder: Path, model: Checkpoint) -> str:
    """Fills a new folder, and gives the name of the class that loads it."""
    (config, vocab_size, weights, tokenizer, head), specials = model, model.tokenizer.specials
    name = _family(config)
    family, weights = FAMILIES[name], jax.device_get(weights)
    suffix, parts = _task_class(name, head, weights) if head else _pretrained_class(name, config, weights)
    settings = write_settings(name, config, specials.pad) | {"architectures": [family.title + suffix]}
    settings |= {"vocab_size": vocab_size, "bos_token_id": specials.sep if config.causal else specials.cls}
    settings |= {"eos_token_id": specials.sep}
    if name == "modernbert":
        settings |= {"cls_token_id": specials.cls, "sep_token_id": specials.sep}
    ours = flatten_dict({part: weights[part] for part in ("encoder", *parts)}, sep="/")
    if head:
        level, theirs = head.layers
        ours |= {f"{theirs}/{leaf}": tensor for leaf, tensor in weights["head"][level].items()}
        settings |= _head_settings(name, head)
        if name == "gpt2" and head.pooling:
            _fold_bias(ours)

    bare, pieces = suffix in ("Model", "EncoderModel", "ForConditionalGeneration"), {}
    links: dict[str, Link] = {}
    for key, tensor in ours.items():
        found = link(key, name, config, first_position(name, settings))
        assert found
        full = found.name if bare or not found.in_body else f"{family.prefix}.{found.name}"
        links[full], pieces[full, found.part] = found, tensor
    tensors = {full: x.write([pieces[full, part] for part in range(x.parts)]) for full, x in links.items()}
    if "masked_lm" in parts and not config.tied:  # Untied, the decoder has a bias of its own, which is the one used.
        tensors[family.output_bias] = tensors[family.heads["masked_lm/bias"]].copy()
    folder.mkdir()
    cut = head.cut if head else tokenizer.model_max_length
    _write_tokenizer(folder, tokenizer, config, cut or config.max_length)
    if suffix in ("LMHeadModel", "ForConditionalGeneration"):
        write_generation(folder, tokenizer, config)
    write_json(folder / "config.json", settings)
    try:
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    except SafetensorError as error:
        raise RunError(f"model.safetensors could not be written: {error}") from None
    (folder / "model.safetensors").chmod((folder / "config.json").stat().st_mode)  # safetensors makes it private
    return family.title + suffix


def _family(config: TransformerConfig) -> FamilyName:
    name = family_of(config)
    if name and not misfits(name, config):
        return name
    nearest = name or min(FAMILIES, key=lambda name: len(misfits(name, config)))
    raise UserError(
        f"transformers cannot express this model. Its {'family' if name else 'nearest family'} is {nearest},"
        f" which does not allow: {', '.join(misfits(nearest, config))}."
    )


def _pretrained_class(name: FamilyName, config: TransformerConfig, weights: Params) -> tuple[str, list[str]]:
    """The end of the class's name, and its parts besides the encoder."""
    output = [] if config.tied else ["output"]
    classes = {
        "gpt2": [("LMHeadModel", output)],
        "t5": [("ForConditionalGeneration", ["decoder", *output]), ("EncoderModel", [])],
        "electra": [("ForPreTraining", ["discriminator"])],
    }.get(name, [])
    if fits_masked_lm(name, config):
        if name in ("bert", "albert"):
            classes.append(("ForPreTraining", ["masked_lm", "pooler", "next_sentence"]))
        classes.append(("ForMaskedLM", ["masked_lm"]))
    classes += [("Model", ["pooler"])] * ("pooler" in FAMILIES[name].body) + [("Model", [])]
    return next((suffix, parts) for suffix, parts in classes if set(parts) <= weights.keys())


def _task_class(name: FamilyName, head: TaskHead, weights: Params) -> tuple[str, list[str]]:
    family, suffix = FAMILIES[name], _TASK_CLASSES.get(head.kind, "ForSequenceClassification")
    require(
        head.layers[1] in family.heads,
        f"{family.title}{suffix} answers through a decoder, and this does not. {HEADLESS}",
    )
    require(
        head.pooling in (None, family.pooling, "cls" if name == "modernbert" else None),
        f"{family.title}{suffix} has no `pooling={head.pooling}`."
        f" Fine-tune with `pooling={family.pooling}`, or {HEADLESS}",
    )
    require(
        ("neck" in weights) == (name == "modernbert"),
        f"{family.title}{suffix} has a dense layer before its head, which a frozen encoder's head lacks. {HEADLESS}",
    )
    return suffix, head.parts(name)


def _head_settings(name: FamilyName, head: TaskHead) -> Settings:
    settings: Settings = {"id2label": dict(enumerate(head.labels))}
    settings["label2id"] = {label: number for number, label in enumerate(head.labels)}
    if head.pooling:
        settings |= {"problem_type": PROBLEM_TYPES[head.kind]} | (
            {"classifier_pooling": head.pooling} if name == "modernbert" else {}
        )
    return settings


def _fold_bias(tensors: Params) -> None:
    """GPT-2's head for texts has no bias, so the last norm's bias moves by what gives the same logits."""
    kernel, bias = tensors["segment/kernel"].astype(np.float64), tensors.pop("segment/bias")
    shift = np.linalg.lstsq(kernel.T, bias)[0]
    require(
        np.allclose(shift @ kernel, bias, atol=1e-6), f"GPT-2's head has no place for so many labels' bias. {HEADLESS}"
    )
    tensors["encoder/final_norm/bias"] = (tensors["encoder/final_norm/bias"] + shift).astype(np.float32)


def _write_tokenizer(folder: Path, tokenizer: Tokenizer, config: TransformerConfig, max_length: int) -> None:
    """As a tokenizer of no family, which transformers takes as it is and does not rebuild."""
    pipeline, roles, (opening, between, closing) = (
        tokenizer.as_pipeline(),
        tokenizer.special_tokens_map(),
        tokenizer.template,
    )
    cls, sep, second = roles["cls_token"], roles["sep_token"], int(config.token_types > 1)
    template = processors.TemplateProcessing(
        single=[cls] * opening + ["$A"] + [sep] * closing,
        pair=[cls] * opening + ["$A"] + [sep] * between + [f"$B:{second}"] + [f"{sep}:{second}"] * closing,
        special_tokens=list({cls: tokenizer.specials.cls, sep: tokenizer.specials.sep}.items()),
    )
    trims = [processors.ByteLevel(add_prefix_space=False)] * isinstance(
        pipeline.pre_tokenizer, pre_tokenizers.ByteLevel
    )
    pipeline.post_processor = processors.Sequence([*trims, template])
    (folder / "tokenizer.json").write_text(pipeline.to_str(), "utf-8")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": max_length, "eos_token": sep}
    settings["truncation_side"] = tokenizer.truncation_side
    settings["clean_up_tokenization_spaces"] = tokenizer.generation.clean_up_tokenization_spaces
    inputs = ["input_ids", *["token_type_ids"] * second, "attention_mask"]
    write_json(folder / "tokenizer_config.json", settings | roles | {"model_input_names": inputs})
