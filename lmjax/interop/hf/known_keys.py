"""The keys that config.json may hold. Any other is refused, since it may change what the model computes."""

from pathlib import Path

from lmjax.config.validation import refuse_other_settings
from lmjax.interop.hf.config import Settings
from lmjax.interop.hf.families import FAMILIES
from lmjax.interop.hf.generation_config import GENERATION_KEYS
from lmjax.interop.hf.heads import architecture_of
from lmjax.models.transformer_config import FamilyName

_FOLLOWED = """
    model_type architectures vocab_size id2label problem_type pad_token_id tokenizer_class
    sentence_transformers sbert_ce_default_activation_function
"""
"""lmjax follows these keys, and also those that each `Family` lists."""
_FOLLOWED_BY_FAMILY = {
    "modernbert": """
        attention_bias mlp_bias classifier_bias decoder_bias classifier_pooling local_attention layer_types
        global_attn_every_n_layers global_rope_theta local_rope_theta rope_parameters
    """,
    "t5": "feed_forward_proj dense_act_fn is_gated_act scale_decoder_outputs",
}

_ABOUT_THE_FILES = """
    transformers_version transformers.js_config export_model_type unsloth_version unsloth_fixed name_or_path name
    model_name model_name_or_path language finetuning_task task_specific_params prefix total_flos adapters vocab_path
"""
_HOW_PYTORCH_RUNS_IT = """
    dtype torch_dtype use_bfloat16 torchscript xla_device attn_implementation gradient_checkpointing return_dict
    output_past output_attentions output_hidden_states chunk_size_feed_forward reorder_and_upcast_attn tf_legacy_loss
    reference_compile deterministic_flash_attn repad_logits_with_grad sparse_prediction sparse_pred_ignore_index
    loss_type
"""
_SHOWN_BY_THE_WEIGHTS = """
    num_labels label2id initializer_factor initializer_cutoff_factor sinusoidal_pos_embds tie_weights_
"""
_FOR_HEADS_THAT_ARE_NOT_READ = """
    summary_type summary_use_proj summary_activation summary_proj_to_labels summary_first_dropout summary_last_dropout
    cross_attention_hidden_size generator_size generator_hidden_size
"""
_UNREAD_BY_TRANSFORMERS = """
    directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head pooler_type
    down_scale_factor gap_size net_structure_type num_memory_blocks layers_to_keep
    n_ctx n_special predict_special_tokens n_vocab emb_size pre_trained masked_prediction
    cls_token_id sep_token_id mask_token_id unk_token_id eos_token_ids
    do_lower_case max_len max_seq_length model_max_length hidden_dropout layer_norm_epsilon position_embedding_type
    is_matryoshka matryoshka_dimensions
"""
_HARMLESS = (
    _ABOUT_THE_FILES
    + _HOW_PYTORCH_RUNS_IT
    + _SHOWN_BY_THE_WEIGHTS
    + _FOR_HEADS_THAT_ARE_NOT_READ
    + _UNREAD_BY_TRANSFORMERS
)

_NEUTRAL = {
    "auto_map": None,
    "pruned_heads": None,
    "quantization_config": None,
    "rope_scaling": None,
    "add_cross_attention": False,
    "tie_encoder_decoder": False,
    "is_decoder": False,
    "is_encoder_decoder": False,
    "is_causal": False,
    "causal_mask": False,
}
"""Settings that are supported at one value only, beside those in the families' tables."""


def check_config_keys(name: FamilyName, settings: Settings, path: Path) -> None:
    """Refuses a key of config.json that is unknown, or that is supported only at another value."""
    known = {*_FOLLOWED.split(), *_FOLLOWED_BY_FAMILY.get(name, "").split(), *_HARMLESS.split(), *GENERATION_KEYS}
    known |= _NEUTRAL.keys() | FAMILIES[name].aliases.keys()
    for family in FAMILIES.values():  # Converted models keep other families' keys, which their own does not read.
        known |= {key for key, _ in [*family.settings.values(), *family.head_dropouts.values()]}
    neutral = _NEUTRAL | dict(FAMILIES[name].plain)
    if name == "gpt2":
        neutral["is_causal"] = True
        del neutral["is_decoder"]
    elif name == "t5":
        neutral["is_encoder_decoder"] = True
        if architecture_of(settings) not in ("", "T5Model", "T5ForConditionalGeneration"):  # It may have no decoder.
            del neutral["is_encoder_decoder"]
    refuse_other_settings(settings, known, neutral, path)
