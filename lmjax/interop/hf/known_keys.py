"""The keys that any family's config.json may hold. An unknown key is refused, since it may change the outputs."""

from pathlib import Path

from lmjax.config.validation import refuse_other_settings
from lmjax.interop.hf.architectures import HfConfig
from lmjax.interop.hf.families import FAMILIES
from lmjax.interop.hf.families.base import Family
from lmjax.interop.hf.generation_config import GENERATION_KEYS

_READ_BY_LMJAX = """
    model_type architectures vocab_size id2label problem_type pad_token_id tokenizer_class
    sentence_transformers sbert_ce_default_activation_function
"""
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
_COMMON_KEYS = (
    _READ_BY_LMJAX
    + _ABOUT_THE_FILES
    + _HOW_PYTORCH_RUNS_IT
    + _SHOWN_BY_THE_WEIGHTS
    + _FOR_HEADS_THAT_ARE_NOT_READ
    + _UNREAD_BY_TRANSFORMERS
).split()

_REQUIRED_VALUES = {
    "auto_map": None,
    "pruned_heads": None,
    "quantization_config": None,
    "rope_scaling": None,
    "add_cross_attention": False,
    "tie_encoder_decoder": False,
    "causal_mask": False,
}
"""The keys that every family supports at one value only."""


def check_config_keys(family: Family, hf_config: HfConfig, path: Path) -> None:
    """Refuses a key of config.json that is unknown, or that is supported only at another value."""
    known = {*_COMMON_KEYS, *GENERATION_KEYS, *family.other_keys, *family.key_aliases}
    for any_family in FAMILIES.values():  # A converted model keeps keys of another family, which its own ignores.
        known.update(key.name for key in any_family.config_keys.values())
        known.update(key.name for key in any_family.head_dropout_keys.values())
    refuse_other_settings(hf_config, known, _REQUIRED_VALUES | family.required_values(hf_config), path)
