"""Both graphs of each family's export, against transformers."""

import numpy as np
import onnx
import pytest

import lmjax
from lmjax.data.batching.packing import BatchShape, PackedBatch
from lmjax.inference.onnx_export import to_onnx
from lmjax.inference.texts import tokenize_texts
from tests.interop.onnx.graphs import padded_inputs, run
from tests.interop.references import SHAPES, assert_near, ids_of, saved, torch

pytestmark = pytest.mark.usefixtures("one_torch_thread")

TEXTS = [" ".join(f"w{5 + index}" for index in range(count)) for count in (27, 1, 6)]
QUICK_FAMILIES = ("DebertaV2", "ModernBert", "Qwen3", "T5")
FAMILIES = [name if name in QUICK_FAMILIES else pytest.param(name, marks=pytest.mark.slow) for name in SHAPES]


def exported(tmp_path, family, suffix, **settings):
    reference = saved(tmp_path / "source", family, suffix, **settings)
    model = lmjax.load(tmp_path / "source")
    to_onnx(tmp_path / "onnx", model)
    return reference, model, tmp_path / "onnx"


@pytest.mark.parametrize("family", FAMILIES)
def test_padded_and_packed_rows_give_the_vectors_of_transformers(tmp_path, family):
    reference, model, folder = exported(tmp_path, family, "ForConditionalGeneration" if family == "T5" else "Model")
    body = reference.get_encoder() if family == "T5" else reference
    expected = [body(input_ids=ids_of(model, text)).last_hidden_state[0].numpy() for text in TEXTS]

    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert {node.domain for node in onnx.load(folder / "model.onnx").graph.node} == {""}
    inputs = padded_inputs(model, TEXTS)
    on_the_right = run(folder / "model.onnx", **inputs)["last_hidden_state"]
    on_the_left = {name: np.pad(array, [(0, 0), (3, 0)]) for name, array in inputs.items()}
    shifted = run(folder / "model.onnx", **on_the_left)["last_hidden_state"][:, 3:]
    for row, states in enumerate(expected):
        assert_near(on_the_right[row, : len(states)], states)
        assert_near(shifted[row, : len(states)], states)

    batch = PackedBatch(tokenize_texts(model.tokenizer, TEXTS, 64), [[0], [1, 2]], BatchShape(3, 31, 2))
    outputs = run(folder / "packed.onnx", **batch.inputs()._asdict(), slots=np.zeros((3, 2), bool))
    assert_near(batch.per_text(outputs["segment/vectors"]), [states.mean(0) for states in expected])


@pytest.mark.parametrize(
    ("suffix", "names"),
    [
        ("ForSequenceClassification", ["logits"]),
        ("ForTokenClassification", ["logits"]),
        ("ForQuestionAnswering", ["start_logits", "end_logits"]),
    ],
)
def test_a_head_has_the_inputs_outputs_and_files_of_its_class(tmp_path, suffix, names):
    labels = None if suffix == "ForQuestionAnswering" else ["O", "B-PER", "I-PER"]
    reference, _, folder = exported(tmp_path, "Bert", suffix, labels=labels)
    transformers = pytest.importorskip("transformers")
    assert transformers.AutoConfig.from_pretrained(folder).architectures == [f"Bert{suffix}"]
    assert not list(folder.glob("*.safetensors"))

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = dict(tokenizer(TEXTS, TEXTS[::-1], padding=True, return_tensors="np"))
    outputs = run(folder / "model.onnx", **inputs)
    expected = reference(**{name: torch.tensor(array) for name, array in inputs.items()})
    assert list(outputs) == names
    for name in names:
        is_read = slice(None) if suffix == "ForSequenceClassification" else inputs["attention_mask"] > 0
        assert_near(outputs[name][is_read], expected[name].numpy()[is_read])
