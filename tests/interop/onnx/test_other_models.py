"""Exports of the models that transformers cannot express. The reference is the source model under JAX."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import tokenizers

import lmjax
from lmjax.inference.model import backend_of
from lmjax.inference.onnx_export import to_onnx
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.embedder_config import EmbedderConfig, EmbeddingLayer
from lmjax.models.readout_config import ReadoutConfig
from lmjax.models.static_config import VectorsConfig
from lmjax.models.weights import ParameterSpec
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.classify import Classify
from lmjax.tasks.gap import Gap
from lmjax.tasks.regress import Regress
from lmjax.tasks.squad.squad_task import Squad
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.word_tokenizer import WordTokenizer
from tests.docs.stand_in_models import write_static_embedder
from tests.interop.onnx.graphs import padded_inputs, run
from tests.support import numbered_tokenizer

TEXTS = ["w5 W6 w7 w8 w9 w5 W10", "w11", "W12 w6 unknown w13"]
SMALL = lmjax.TransformerConfig(layers=1, width=8, heads=2, feed_forward=8, max_length=64)
FAST = replace(SMALL, positions="rotary", norm="pre", gated=True, bias=False, case_feature=True, match_feature=True)
ELMO = ElmoConfig(filters=(4, 4), filter_widths=(1, 3), projection=4, cells=6, highways=1, layers=1)
CLASSIFY = Classify("classify", labels=("a", "b", "c"), temperature=2.0)
PAIRS = replace(CLASSIFY, text_pair="other")
TAG = Tag("ner", labels=("O", "B-PER", "I-PER"), crf=True)
LAYERS = (EmbeddingLayer("dense", 6, activation="elu"), EmbeddingLayer("dense", 6, activation="softplus"))
EMBEDDING = EmbedderConfig("max+weighted_mean+last", normalize=True, layers=(*LAYERS, EmbeddingLayer("layer_norm")))


def readout(kind, characters=0):
    return ReadoutConfig(kind=kind, hidden=4, characters=characters)


MODELS = {
    "fast": (FAST, HeadConfig(PAIRS, "mean", 64)),
    "elmo": (ELMO, HeadConfig(TAG, None, 64, readout("bilstm", characters=3), mix=True, words=4)),
    "cove": (lmjax.CoveConfig(word_width=3, hidden=4), HeadConfig(TAG, None, 64, readout("bilstm"))),
    "vectors": (VectorsConfig(width=6), HeadConfig(PAIRS, "max", 64, readout("mean"))),
    "reader": (VectorsConfig(width=6), HeadConfig(Squad("squad"), "mean", 128, readout("reader"))),
    "on_embedder": (SMALL, HeadConfig(CLASSIFY, EMBEDDING.pooling, 64, embedding=EMBEDDING)),
    "gap": (replace(SMALL, positions="sinusoidal"), HeadConfig(Gap("gap"), None, 64)),
    "disentangled": (replace(SMALL, positions="disentangled", relative_buckets=4, convolution_size=3), None),
    "relative": (replace(SMALL, positions="relative", rms_norm=True, key_value_heads=1, causal=True), None),
    "bare_elmo": (ELMO, None),
    "bare_cove": (lmjax.CoveConfig(word_width=3, hidden=4), None),
    "bare_vectors": (VectorsConfig(width=6), None),
}
QUICK_MODELS = ("vectors", "elmo")


def random_model(folder, config, head):
    if config.reads_words:
        tokenizer = WordTokenizer([f"w{index}" for index in range(5, 20)], lowercase=True, spelled=True)
    else:
        tokenizer = numbered_tokenizer(folder, 20).with_case_feature(config.case_feature)
    description = ModelDescription(config, tokenizer.vocab_size, head)
    without_weights = lmjax.Model(description, tokenizer, {"encoder": {}}, "float32")
    if head:
        shapes = backend_of(without_weights).predictor(head).parameter_spec.shapes
    else:
        shapes = {"encoder": ParameterSpec(without_weights.module, lmjax.Inputs.blank()).shapes}
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda like: rng.normal(0, 0.6, like.shape).astype(np.float32), shapes)
    return lmjax.Model(description, tokenizer, weights, "float32")


@pytest.mark.parametrize(
    "name", [name if name in QUICK_MODELS else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)
def test_the_export_gives_the_outputs_of_jax(tmp_path, name):
    random_model(tmp_path, *MODELS[name]).save(tmp_path / "source")
    lines = [f"{text}\t{TEXTS[0]}" if name in ("fast", "vectors", "reader") else text for text in TEXTS]
    (tmp_path / "texts.txt").write_text("\n".join(lines))
    config = lmjax.ExportConfig(model=str(tmp_path / "source"), format="onnx", output=str(tmp_path / "onnx"))
    if name != "gap":
        config = replace(config, data=str(tmp_path / "texts.txt"))
    assert lmjax.run(config)["largest_difference"] < 1e-3


@pytest.mark.parametrize("task", [CLASSIFY, Regress("regress", mean=50.0, std=7.0)], ids=["classify", "regress"])
def test_plain_onnx_runtime_gives_the_final_answers(tmp_path, task):
    model = random_model(tmp_path, FAST, HeadConfig(task, "mean", 64))
    assert to_onnx(tmp_path / "onnx", model) is None
    cases = model.inputs(TEXTS).cases.astype(np.int64)
    assert cases.any()
    logits = run(tmp_path / "onnx" / "model.onnx", **padded_inputs(model, TEXTS), cases=cases)["logits"]
    answers = model.predict(TEXTS)
    if task is CLASSIFY:
        scores = np.exp(logits).max(1) / np.exp(logits).sum(1)
        np.testing.assert_allclose(scores, [answer["score"] for answer in answers], atol=1e-4)
    else:
        np.testing.assert_allclose(logits[:, 0], [answer["value"] for answer in answers], atol=1e-3)


def test_a_static_embedder_leaves_out_unknown_tokens_in_the_graph(tmp_path):
    write_static_embedder(tmp_path / "source")
    model = lmjax.load(tmp_path / "source")
    to_onnx(tmp_path / "onnx", model)
    texts = ["the goat met the whale", "farmer ☃ goat", "☃"]
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "onnx" / "tokenizer.json"))
    tokenizer.enable_padding()
    ids, mask = np.array([(tokens.ids, tokens.attention_mask) for tokens in tokenizer.encode_batch(texts)]).swapaxes(
        0, 1
    )
    outputs = run(tmp_path / "onnx" / "model.onnx", input_ids=ids, attention_mask=mask)
    np.testing.assert_allclose(outputs["sentence_embedding"], model.embed(texts), atol=1e-5)
