"""T5 (Raffel et al., 2020), with the gated MLPs of T5 v1.1 and Flan-T5."""

from dataclasses import replace
from typing import Any

import numpy as np

from lmjax.interop.hf.activations import activation_from_hf, activation_to_hf
from lmjax.interop.hf.architectures import HfConfig, architecture_of
from lmjax.interop.hf.families.base import ConfigKey, Family, Fused, HfClass, block_names
from lmjax.interop.hf.tensor_layout import TensorLayout, Tensors
from lmjax.models.transformer_config import TransformerConfig


def _stack_names(stack: str, mlp_index: int) -> dict[str, str | Fused]:
    """Returns the names in the encoder or the decoder. `mlp_index` is the MLP's place among a block's sublayers."""
    blocks = block_names(
        stack,
        stack + ".block.{n}.layer",
        attention_norm="0.layer_norm",
        query="0.SelfAttention.q",
        key="0.SelfAttention.k",
        value="0.SelfAttention.v",
        output="0.SelfAttention.o",
        cross_norm="1.layer_norm",
        cross_query="1.EncDecAttention.q",
        cross_key="1.EncDecAttention.k",
        cross_value="1.EncDecAttention.v",
        cross_output="1.EncDecAttention.o",
        feed_forward_norm=f"{mlp_index}.layer_norm",
        up=f"{mlp_index}.DenseReluDense.wi",
        gate=f"{mlp_index}.DenseReluDense.wi_1",
        down=f"{mlp_index}.DenseReluDense.wo",
    )
    return {
        **blocks,
        f"{stack}/distances": f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
        f"{stack}/final_norm": f"{stack}.final_layer_norm",
    }


class T5(Family):
    """A pre-norm encoder-decoder with RMS norms, relative position biases and no other biases."""

    model_type = "t5"
    class_prefix = "T5"
    base_model_prefix = "transformer"
    tokenizer_class = "T5Tokenizer"

    default_vocab_size = 32128
    config_keys = {
        "layers": ConfigKey("num_layers", 6),
        "decoder_layers": ConfigKey("num_decoder_layers", None),
        "width": ConfigKey("d_model", 512),
        "heads": ConfigKey("num_heads", 8),
        "head_size": ConfigKey("d_kv", 64),
        "feed_forward": ConfigKey("d_ff", 2048),
        "max_length": ConfigKey("n_positions", 512),
        "relative_buckets": ConfigKey("relative_attention_num_buckets", 32),
        "relative_distance": ConfigKey("relative_attention_max_distance", 128),
        "norm_epsilon": ConfigKey("layer_norm_epsilon", 1e-6),
        "tied": ConfigKey("tie_word_embeddings", True),
        "attention_dropout": ConfigKey("dropout_rate", 0.1),
        "dropout": ConfigKey("dropout_rate", 0.1),
    }
    fixed_fields = {
        "positions": "relative",
        "token_types": 0,
        "norm": "pre",
        "rms_norm": True,
        "embedding_norm": False,
        "bias": False,
    }
    key_aliases = {
        "hidden_size": "d_model",
        "num_attention_heads": "num_heads",
        "num_hidden_layers": "num_layers",
        "head_dim": "d_kv",
    }
    head_dropout_keys = {
        "sequence_classification": ConfigKey("classifier_dropout", None),
        "token_classification": ConfigKey("classifier_dropout", None),
    }
    other_keys = ("feed_forward_proj", "dense_act_fn", "is_gated_act", "scale_decoder_outputs", "is_encoder_decoder")

    base_model_names = {
        "encoder/embeddings/tokens": "shared.weight",
        **_stack_names("encoder", mlp_index=1),
        **_stack_names("decoder", mlp_index=2),
    }
    head_names = {"output": "lm_head"}
    classifier_names = {"token_classification": "classifier"}  # T5's other task heads read the decoder.
    embedding_aliases = ("encoder.embed_tokens.weight",)

    pretrained_classes = (
        HfClass("ForConditionalGeneration", ("decoder", "output"), has_prefix=False, generates=True),
        HfClass("EncoderModel", has_prefix=False),
    )
    default_pooling = "mean"

    learning_rate_scale = 3.0
    supports_embedding_adapters = False  # Three modules share the table, and an adapter changes only one of them.

    def read_config(self, hf_config: HfConfig) -> dict[str, Any]:
        fields = super().read_config(hf_config)
        if fields["decoder_layers"] is None:
            fields["decoder_layers"] = fields["layers"]

        # transformers derives the next three values from other keys, unless the file states them.
        mlp = hf_config.get("feed_forward_proj", "relu")
        if "dense_act_fn" in hf_config:
            fields["activation"] = activation_from_hf(hf_config["dense_act_fn"], "dense_act_fn")
        elif mlp == "gated-gelu":
            fields["activation"] = "gelu_tanh"
        else:
            fields["activation"] = activation_from_hf(mlp.removeprefix("gated-"), "feed_forward_proj")
        fields["gated"] = hf_config.get("is_gated_act", mlp.startswith("gated-"))
        fields["tied"] = hf_config.get("scale_decoder_outputs", fields["tied"] is not False)
        return fields

    def write_config(self, config: TransformerConfig, pad_token_id: int) -> HfConfig:
        mlp = activation_to_hf(config.activation)
        if config.gated and config.activation == "gelu_tanh":
            mlp = "gated-gelu"
        elif config.gated:
            mlp = f"gated-{mlp}"
        hf_config = super().write_config(config, pad_token_id)
        return hf_config | {"feed_forward_proj": mlp, "decoder_start_token_id": pad_token_id}

    def required_values(self, hf_config: HfConfig) -> HfConfig:
        required = super().required_values(hf_config)
        if architecture_of(hf_config) in ("", "T5Model", "T5ForConditionalGeneration"):
            required["is_encoder_decoder"] = True
        else:  # The other classes may have no decoder.
            del required["is_encoder_decoder"]
        return required

    def tensor_layout(self, param_path: str, config: TransformerConfig, hf_config: HfConfig) -> TensorLayout | None:
        layout = super().tensor_layout(param_path, config, hf_config)
        if layout is None:
            return None
        if param_path.endswith("query/kernel"):
            # lmjax divides attention logits by the root of the head size and T5 does not, so the queries compensate.
            return replace(layout, scale=config.head_dim**0.5)
        if config.gated:
            return replace(layout, name=layout.name.replace(".wi.", ".wi_0."))
        return layout

    def prepare_import(self, config: TransformerConfig, hf_config: HfConfig, tensors: Tensors) -> TransformerConfig:
        if not any(name.startswith("decoder.block") for name in tensors):
            return replace(config, decoder_layers=0)
        if not config.decoder_layers:
            return config
        embeddings = tensors.get(self.embeddings_name, np.zeros(0))
        output = tensors.get(self.output_weight_name, embeddings)
        if not config.tied:
            tensors[self.output_weight_name] = output
        elif not np.array_equal(output, embeddings):
            # The model is untied in fact, yet scales its logits like a tied one. lmjax's untied model does not scale.
            tensors[self.output_weight_name] = output.astype(np.float32) * config.width**-0.5
            return replace(config, tied=False)
        return config
