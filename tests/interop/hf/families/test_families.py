"""Each family, imported from a random transformers model and exported again."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import lmjax
from lmjax import UserError
from lmjax.common.arrays import Inputs
from lmjax.interop.hf.config import read_config
from lmjax.models.pretrained_shapes import pretrained_shapes
from lmjax.models.pretraining_heads import Discriminator
from lmjax.models.weights import count_parameters
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from tests.interop.references import assert_near, assert_same_layers, ids_of, reloaded, saved, torch, transformers

TEXTS = ["w7 w9 w12 w5 w30 w31 w8 w8 w21 w6 w19 w33 w7", "w11", "w20 w6 w39 w5"]
FLAN = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}


def export(folder, **settings):
    output = folder / "exported"
    lmjax.run(lmjax.ExportConfig(model=str(folder), output=str(output), **settings))
    return reloaded(output)


def assert_same_outputs(first, second, ids):
    more = {"decoder_input_ids": ids} if first.config.is_encoder_decoder else {}
    outputs = [[x for x in model(ids, **more).values() if torch.is_tensor(x)] for model in (first, second)]
    assert type(first) is type(second) and outputs[0]
    for found, expected in zip(*outputs, strict=True):
        assert_near(found, expected)


@pytest.mark.parametrize(
    ("family", "suffix"),
    [
        ("Roberta", "ForMaskedLM"),
        ("MPNet", "ForMaskedLM"),
        ("DebertaV2", "ForMaskedLM"),
        ("Albert", "ForPreTraining"),
        ("Electra", "ForMaskedLM"),
        ("ModernBert", "ForMaskedLM"),
    ],
)
def test_a_masked_lm_gives_transformers_layers_and_guesses_and_goes_back(tmp_path, family, suffix):
    reference, model = saved(tmp_path, family, suffix), lmjax.load(tmp_path)
    assert_same_layers(model, reference, TEXTS)
    ids = ids_of(model, "w7 [MASK] w9")
    scores = [guess["score"] for guess in model.fill_mask("w7 [MASK] w9")]
    assert_near(scores, reference(ids)[0][0, 2].softmax(0).topk(5).values)
    assert_same_outputs(export(tmp_path), reference, ids)


def test_electras_discriminator_gives_transformers_logits(tmp_path):
    reference, model = saved(tmp_path, "Electra", "ForPreTraining", embedding_size=16), lmjax.load(tmp_path)
    top = model.encode(TEXTS[:1])[0].layers[-1]
    logits = Discriminator(model.config).apply({"params": model.weights["discriminator"]}, top)
    assert_near(logits, reference(ids_of(model, TEXTS[0])).logits[0])
    assert_same_outputs(export(tmp_path), reference, ids_of(model, TEXTS[0]))


@pytest.mark.parametrize(
    ("family", "suffix", "settings"),
    [
        ("GPT2", "LMHeadModel", {}),
        ("Qwen3", "ForCausalLM", {}),
        ("T5", "ForConditionalGeneration", {}),
        ("T5", "ForConditionalGeneration", FLAN),
    ],
)
def test_greedy_generation_gives_transformers_tokens(tmp_path, family, suffix, settings):
    reference, model = saved(tmp_path, family, suffix, **settings), lmjax.load(tmp_path)
    assert_same_layers(model, reference, TEXTS)
    for text, written in zip(TEXTS, model.generate(TEXTS, 12), strict=True):
        ids = ids_of(model, text)
        expected = reference.generate(ids, attention_mask=ids * 0 + 1, max_new_tokens=12, do_sample=False)[0].tolist()
        expected = [token for token in expected[1 if family == "T5" else ids.shape[1] :] if token != 3]
        assert model.tokenizer.encode([written])[0].ids.tolist() == expected
    assert_same_outputs(export(tmp_path), reference, ids)


def test_sampling_follows_the_softmax_and_the_seed(tmp_path):
    reference, model = saved(tmp_path, "GPT2", "LMHeadModel"), lmjax.load(tmp_path)
    drawn = model.generate(["w7"] * 2000, 1, temperature=2.0)
    chances = (reference(ids_of(model, "w7")).logits[0, -1] / 2).softmax(0)
    assert [drawn.count(f" w{n}") / 2000 for n in range(5, 40)] == pytest.approx(chances[5:].tolist(), abs=0.025)
    assert drawn == model.generate(["w7"] * 2000, 1, 2.0) != model.generate(["w7"] * 2000, 1, 2.0, seed=1)
    with pytest.raises(UserError, match="after a prompt of 1 tokens exceeds"):
        model.generate(["w7"], 1024)


@pytest.mark.parametrize(
    "family", ["Roberta", "MPNet", "DebertaV2", "Albert", "Electra", "ModernBert", "GPT2", "Qwen3"]
)
def test_a_head_for_texts_gives_transformers_probabilities_and_goes_back(tmp_path, family):
    reference, model = saved(tmp_path, family, "ForSequenceClassification", "xyz"), lmjax.load(tmp_path)
    for text, answer in zip(TEXTS, model.predict(TEXTS), strict=True):
        chances = reference(ids_of(model, text)).logits[0].softmax(0)
        assert answer == {"label": "xyz"[chances.argmax()], "score": pytest.approx(chances.max().item(), abs=1e-5)}
    exported = export(tmp_path)
    assert exported.config.id2label == reference.config.id2label
    assert_same_outputs(exported, reference, ids_of(model, TEXTS[0]))


@pytest.mark.parametrize(
    ("family", "suffix"),
    [
        ("Bert", "Model"),
        ("DistilBert", "ForQuestionAnswering"),
        ("Camembert", "ForMaskedLM"),
        ("Camembert", "ForTokenClassification"),
        ("MPNet", "ForQuestionAnswering"),
        ("DebertaV2", "ForQuestionAnswering"),
        ("DebertaV2", "ForTokenClassification"),
        ("Qwen3", "ForTokenClassification"),
        ("ModernBert", "ForQuestionAnswering"),
        ("GPT2", "ForTokenClassification"),
        ("T5", "ForTokenClassification"),
        ("T5", "EncoderModel"),
    ],
)
def test_other_classes_go_there_and_back(tmp_path, family, suffix):
    reference = saved(tmp_path, family, suffix)
    exported, ids = export(tmp_path), torch.tensor([[2, 7, 9, 12, 3]])
    assert type(exported) is type(reference)
    assert_near(exported(ids)[0], reference(ids)[0])


@pytest.mark.parametrize(
    ("preset", "family", "suffix", "settings"),
    [
        ("roberta_base", "Roberta", "ForMaskedLM", {"vocab_size": 50265, "type_vocab_size": 1}),
        ("multilingual_base", "XLMRoberta", "ForMaskedLM", {"vocab_size": 250002, "type_vocab_size": 1}),
        ("albert_base", "Albert", "ForMaskedLM", {"hidden_size": 768, "intermediate_size": 3072}),
        ("modernbert_base", "ModernBert", "ForMaskedLM", {}),
        ("gpt_base", "GPT2", "LMHeadModel", {}),
    ],
)
def test_paper_size_presets_have_as_many_parameters_as_in_transformers(preset, family, suffix, settings):
    config = lmjax.preset(preset)
    shapes = pretrained_shapes(config.model, config.tokenizer.vocab_size)
    with torch.device("meta"):
        reference = getattr(transformers, family + suffix)(getattr(transformers, f"{family}Config")(**settings))
    assert count_parameters([shapes["encoder"], shapes.get("masked_lm")]) == reference.num_parameters()


@pytest.mark.parametrize(("family", "layers"), [("DebertaV2", 4), ("Qwen3", 3)])
def test_a_packed_row_under_scan_and_remat_gives_transformers_gradients(tmp_path, family, layers):
    """The loss reads one token of each text, so the last block computes only those."""
    reference = saved(tmp_path, family, "Model", num_hidden_layers=layers).requires_grad_()
    random = np.random.default_rng(0)
    ids = random.integers(5, 40, (1, 20))
    probe = random.normal(size=(2, 16)).astype(np.float32)
    for text, weights in zip((ids[:, :13], ids[:, 13:18]), probe, strict=True):
        (reference(torch.tensor(text)).last_hidden_state[0, -1] @ torch.tensor(weights)).backward()

    model = lmjax.load(tmp_path)
    module = with_execution(model.module, ExecutionConfig(scan=True, remat=True))
    inputs = Inputs(ids, np.repeat([[1, 2, 0]], [13, 5, 2], axis=1), np.arange(20)[None] % 13, ids * 0)

    def loss(params):
        return (module.apply({"params": params}, inputs, output_columns=np.array([[12, 17]]))[-1] * probe).sum()

    gradients = flatten_dict({"encoder": jax.jit(jax.grad(loss))(model.params)}, sep="/")
    expected = {name: parameter.grad.numpy() for name, parameter in reference.named_parameters()}
    hf_config, our_family, config, _ = read_config(tmp_path / "config.json")
    for path, gradient in gradients.items():
        layout = our_family.tensor_layout(path, config, hf_config)
        np.testing.assert_allclose(gradient, layout.to_param(expected.pop(layout.name)), atol=1e-4, err_msg=path)
    assert not expected


def test_an_mpnet_whose_padding_is_not_token_one_is_not_exported(tmp_path):
    saved(tmp_path, "MPNet", "Model")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    with pytest.raises(UserError, match="padding has the id 1, and this one's has 0"):
        export(tmp_path)


def test_t5s_buckets_are_transformers():
    from lmjax.nn.positions import relative_position_buckets

    distances, theirs = np.arange(-600, 600), transformers.models.t5.modeling_t5.T5Attention._relative_position_bucket
    for causal in (False, True):
        found = jax.device_get(relative_position_buckets(distances, 32, 128, causal))
        np.testing.assert_array_equal(found, theirs(torch.tensor(distances), bidirectional=not causal))
