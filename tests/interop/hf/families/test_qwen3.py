"""A tiny model in the files that Qwen3-Embedding has, against sentence-transformers."""

import json

import jax
import numpy as np
import pytest
import tokenizers

import lmjax
from lmjax import UserError
from lmjax.common.arrays import Inputs
from lmjax.inference.hf_export import to_huggingface
from lmjax.models.transformer import Transformer
from tests.interop.references import SHAPES, assert_near, saved, torch, transformers
from tests.tokenizers.conftest import PARAGRAPHS

st = pytest.importorskip("sentence_transformers")

pytestmark = pytest.mark.usefixtures("one_torch_thread")

END = "<|endoftext|>"
TEXTS = ["The dog's 1,234 cafe\u0301s\n\n  ran ", "a", "中文"]


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def save_tokenizer(folder):
    """Its template closes a text with the padding token, and not with the eos_token of its settings."""
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(PARAGRAPHS, 300, show_progress=False)
    trained.add_special_tokens([END, "<|im_end|>"])
    closing = tokenizers.processors.TemplateProcessing(
        single=f"$A {END}", pair=f"$A $B {END}", special_tokens=[(END, trained.token_to_id(END))]
    )
    trained.post_processor = tokenizers.processors.Sequence([tokenizers.processors.ByteLevel(), closing])
    trained.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "Qwen2Tokenizer", "bos_token": None, "unk_token": None, "add_bos_token": False}
    settings |= {"eos_token": "<|im_end|>", "pad_token": END, "model_max_length": 131072, "errors": "replace"}
    write_json(folder / "tokenizer_config.json", settings)
    return trained


def save_embedder(folder):
    """The tensors are the base model's, in bf16, though config.json names the language model."""
    tokenizer = save_tokenizer(folder)
    end_id = tokenizer.token_to_id(END)
    settings = SHAPES["Qwen3"] | {"vocab_size": tokenizer.get_vocab_size(), "tie_word_embeddings": True}
    settings |= {"bos_token_id": end_id, "eos_token_id": end_id, "rope_theta": 1000000, "rope_scaling": None}
    torch.manual_seed(0)
    model = transformers.Qwen3Model(transformers.Qwen3Config(**settings)).requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    model.bfloat16().save_pretrained(folder)
    settings |= {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "torch_dtype": "bfloat16"}
    settings |= {"sliding_window": None, "use_sliding_window": False, "max_window_layers": 2, "use_cache": True}
    write_json(folder / "config.json", settings)
    write_json(folder / "generation_config.json", {"eos_token_id": end_id, "max_new_tokens": 2048})

    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{name}"}
        for index, (name, path) in enumerate(paths.items())
    ]
    write_json(folder / "modules.json", modules)
    pooling = {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    write_json(folder / "1_Pooling/config.json", pooling)
    prompts = {"query": "Instruct: Find the fox\nQuery:", "document": ""}
    write_json(folder / "config_sentence_transformers.json", {"prompts": prompts, "similarity_fn_name": "cosine"})


def test_an_embedder_gives_sentence_transformers_vectors_also_once_saved_and_exported(tmp_path):
    save_embedder(tmp_path)
    lmjax.load(tmp_path).save(tmp_path / "saved")
    model = lmjax.load(tmp_path / "saved")
    to_huggingface(tmp_path / "exported", model, with_head=True)
    vectors = model.embed(TEXTS, prompt_name="query")
    for folder in (tmp_path, tmp_path / "exported"):
        reference = st.SentenceTransformer(str(folder), device="cpu", local_files_only=True).float()
        assert_near(vectors, reference.encode(TEXTS, prompt_name="query"))


def test_a_head_with_a_bias_is_not_exported(tmp_path):
    saved(tmp_path, "Qwen3", "ForSequenceClassification", "xy")
    model = lmjax.load(tmp_path)
    layer = model.weights["head"]["segment"]
    head = {"segment": layer | {"bias": np.ones(2, np.float32)}}
    trained = lmjax.Model(model.description, model.tokenizer, model.weights | {"head": head}, "float32")
    with pytest.raises(UserError, match="no place for this head's bias"):
        to_huggingface(tmp_path / "exported", trained, with_head=True)


def test_a_program_holds_one_table_of_rotary_positions_for_all_its_layers():
    config = lmjax.TransformerConfig(layers=3, width=8, heads=2, positions="rotary", max_length=32768)
    module = Transformer(config, vocab_size=9)
    params = jax.eval_shape(module.init, jax.random.key(0), Inputs.blank())
    program = jax.make_jaxpr(lambda params: module.apply(params, Inputs.blank()))(params)
    assert [constant.shape for constant in program.consts if len(constant) == 32768] == [(32768, 2)] * 2
