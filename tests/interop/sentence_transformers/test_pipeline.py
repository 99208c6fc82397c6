"""Tiny models that sentence-transformers saved, with each of its settings changed in turn."""

import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import lmjax
from lmjax import UserError
from lmjax.finetuning.run import load_and_plan
from lmjax.inference.hf_export import to_huggingface
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.classify import Classify
from lmjax.tasks.regress import Regress
from lmjax.tasks.tagging.tag import Tag
from lmjax.workdir.run_record import read_data_record
from tests.finetuning.support import initial_model
from tests.interop.references import assert_near, saved, torch, transformers
from tests.support import ROOT, files_of, write_rows

st = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

TEXTS = ["w7 w9", "W8 w20 w6 W39 w5", " ".join(f"w{number}" for number in range(5, 30))]
PAIRS = [("w7", "w9 w8"), ("w20 w6", "w39")]
PROMPTS = {"prompts": {"query": "w11 w12 ", "passage": "w13 "}, "default_prompt_name": "query"}
MODEL_SETTINGS, ENCODER_SETTINGS = "config_sentence_transformers.json", "sentence_bert_config.json"
POOLING = "1_Pooling/config.json"
IDENTITY, TANH = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Tanh"


def change(path, **settings):
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(old | settings))


def reference(folder):
    return st.SentenceTransformer(str(folder), device="cpu", local_files_only=True)


def cross_encoder(folder):
    return st.CrossEncoder(str(folder), device="cpu", local_files_only=True)


def save_embedder(folder, encoder, *followers, kind=st.SentenceTransformer):
    torch.manual_seed(2)
    for parameter in torch.nn.Sequential(*followers).parameters():
        parameter.data = 0.5 * torch.randn_like(parameter)
    model = kind(modules=[modules.Transformer(str(encoder)), *followers], device="cpu")
    model.save(str(folder), create_model_card=False)
    return folder


def exported(model, folder, with_head=True):
    to_huggingface(folder, model, with_head)
    return folder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    saved(folder, "Bert", "Model", num_hidden_layers=1, max_position_embeddings=32)
    change(folder / "tokenizer_config.json", do_lower_case=False)
    return folder


@pytest.fixture(scope="module")
def plain(tmp_path_factory, encoder):
    return save_embedder(tmp_path_factory.mktemp("plain"), encoder, modules.Pooling(16), modules.Normalize())


@pytest.fixture(scope="module")
def full(tmp_path_factory, encoder):
    """Every pooling mode, out of the usual order, and every kind of module, with a prompt that is not pooled."""
    modes = ("lasttoken", "mean", "cls", "weightedmean", "max", "mean_sqrt_len_tokens")
    followers = [
        modules.Pooling(16, modes, include_prompt=False),
        modules.Normalize(),
        modules.Dense(96, 12),
        modules.Dropout(0.5),
        modules.Dense(12, 12, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        modules.LayerNorm(12),
        modules.Dense(12, 10, activation_function=None, use_residual=True),
        modules.Normalize(),
    ]
    folder = save_embedder(tmp_path_factory.mktemp("full"), encoder, *followers)
    change(folder / MODEL_SETTINGS, **PROMPTS, truncate_dim=7, similarity_fn_name="dot")
    change(folder / ENCODER_SETTINGS, max_seq_length=12, do_lower_case=True)
    return folder


@pytest.fixture
def folder(tmp_path, plain):
    return shutil.copytree(plain, tmp_path / "model")


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        (ENCODER_SETTINGS, {}),
        (ENCODER_SETTINGS, {"max_seq_length": 9}),
        (ENCODER_SETTINGS, {"max_seq_length": 9, "tokenizer_args": {"model_max_length": 6}}),
        (ENCODER_SETTINGS, {"do_lower_case": True}),
        ("tokenizer_config.json", {"model_max_length": 9}),
        (MODEL_SETTINGS, PROMPTS),
        (MODEL_SETTINGS, {"truncate_dim": 5}),
        (POOLING, {"pooling_mode": "cls"}),
    ],
    ids=str,
)
def test_a_setting_is_followed(folder, file, settings):
    change(folder / file, **settings)
    assert_near(lmjax.load(folder).embed(TEXTS), reference(folder).encode(TEXTS))


def test_a_model_without_modules_is_cut_where_its_tokenizer_says(encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "model")
    change(folder / "tokenizer_config.json", model_max_length=9)
    assert_near(lmjax.load(folder).embed(TEXTS), reference(folder).encode(TEXTS))


def test_every_module_and_pooling_mode_is_followed_also_once_saved_and_exported(full, tmp_path):
    lmjax.load(full).save(tmp_path / "saved")
    model = lmjax.load(tmp_path / "saved")
    theirs = reference(full)
    assert_near(model.embed(TEXTS), theirs.encode(TEXTS))
    expected = theirs.encode(TEXTS, prompt_name="passage", normalize_embeddings=True)
    assert_near(model.embed(TEXTS, prompt_name="passage", normalize=True), expected)

    again = reference(exported(model, tmp_path / "exported"))
    assert_near(again.encode(TEXTS), theirs.encode(TEXTS))
    assert (again.prompts["passage"], again.similarity_fn_name) == ("w13 ", "dot")
    assert lmjax.load(tmp_path / "exported").description == model.description
    with pytest.raises(UserError, match="`prompt_name` must be one of query, document, passage"):
        model.embed(TEXTS, prompt_name="title")


def test_dimensions_keep_the_first_elements_and_normalise_them_if_the_model_does(full, encoder):
    model = lmjax.load(full)
    expected = reference(full).encode(TEXTS, truncate_dim=9, normalize_embeddings=True)
    assert_near(model.embed(TEXTS, dimensions=9), expected)
    assert_near(lmjax.load(encoder).embed(TEXTS, dimensions=5), reference(encoder).encode(TEXTS, truncate_dim=5))
    for dimensions in (0, 11, 2.5):
        with pytest.raises(UserError, match="must be a whole number from 1 to 10"):
            model.embed(TEXTS, dimensions=dimensions)


@pytest.mark.parametrize(
    "settings",
    [
        {"prompts": {"query": "w11 ", "document": "w12 ", "passage": "w13 "}, "similarity_fn_name": "manhattan"},
        {"prompts": {"title": "w11 "}, "default_prompt_name": "title", "similarity_fn_name": "maxsim"},
    ],
    ids=str,
)
def test_queries_documents_and_similarity_are_treated_as_the_library_treats_them(folder, settings):
    change(folder / MODEL_SETTINGS, **settings)
    model = lmjax.load(folder)
    theirs = reference(folder)
    embedding = model.description.embedding
    assert_near(model.embed(TEXTS, prompt_name=embedding.query_prompt_name), theirs.encode_query(TEXTS))
    assert_near(model.embed(TEXTS, prompt_name=embedding.document_prompt_name), theirs.encode_document(TEXTS))
    assert embedding.similarity_function == theirs.similarity_fn_name


def test_a_prompt_named_passage_serves_documents(full):
    assert lmjax.load(full).description.embedding.document_prompt_name == "passage"


def test_an_encoder_that_was_given_a_pooling_exports_as_an_embedder(encoder, tmp_path):
    model = lmjax.load(encoder)
    description = replace(model.description, embedding=EmbedderConfig(pooling="mean", normalize=True, max_length=9))
    embedder = lmjax.Model(description, model.tokenizer, {"encoder": model.params}, "float32")
    folder = exported(embedder, tmp_path / "exported")
    assert_near(reference(folder).encode(TEXTS), embedder.embed(TEXTS))
    assert lmjax.load(folder).description.embedding == description.embedding


def test_only_an_encoder_that_is_no_embedder_is_warned_about_and_only_once(encoder, plain, caplog):
    model = lmjax.load(encoder)
    model.embed([], pooling="mean")
    model.embed([], layer=0)
    lmjax.load(plain).embed([])
    assert "not trained as an embedder" not in caplog.text
    model.embed([])
    model.embed([])
    assert caplog.text.count("not trained as an embedder") == 1


def test_another_pooling_gives_the_encoders_own_vectors(full):
    tokens = reference(full).encode(TEXTS, output_value="token_embeddings")
    expected = [text[3:].mean(0) for text in tokens]  # after [CLS] and the prompt
    assert_near(lmjax.load(full).embed(TEXTS, pooling="mean", normalize=False), expected)


def test_the_layout_of_older_versions_is_read(encoder, tmp_path):
    shutil.copytree(encoder, tmp_path / "0_Transformer")
    change(tmp_path / "0_Transformer/sentence_distilbert_config.json", max_seq_length=9, do_lower_case=True)
    (tmp_path / "1_Pooling").mkdir()
    switches = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}
    change(tmp_path / POOLING, word_embedding_dimension=16, **switches)
    change(tmp_path / MODEL_SETTINGS, __version__={"sentence_transformers": "2.0.0"})
    listed = [
        {"idx": number, "name": str(number), "path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for number, kind in enumerate(["Transformer", "Pooling", "Normalize"])
    ]
    (tmp_path / "modules.json").write_text(json.dumps(listed))
    assert_near(lmjax.load(tmp_path).embed(TEXTS), reference(tmp_path).encode(TEXTS))


@pytest.mark.parametrize(
    ("file", "setting", "value"),
    [
        (ENCODER_SETTINGS, "transformer_task", "fill-mask"),
        (ENCODER_SETTINGS, "modality_config", {"text": {"method": "forward", "method_output_name": "pooler_output"}}),
        (ENCODER_SETTINGS, "processing_kwargs", {"text": {"add_special_tokens": False}}),
        (ENCODER_SETTINGS, "config_args", {"num_hidden_layers": 1}),
        (ENCODER_SETTINGS, "query_length", 8),
        (ENCODER_SETTINGS, "tokenizer_name_or_path", "other"),
        (ENCODER_SETTINGS, "max_seq_length", "8"),
        (MODEL_SETTINGS, "model_type", "SparseEncoder"),
        (MODEL_SETTINGS, "default_prompt_name", "title"),
        (MODEL_SETTINGS, "truncate_dim", 0),
        (MODEL_SETTINGS, "query_prefix", "[Q] "),
        (POOLING, "pooling_mode", "median"),
        (POOLING, "pooling_mode_median_tokens", True),
        ("2_Normalize/config.json", "module_input_name", "token_embeddings"),
        ("3_Dense/config.json", "activation_function", "mine.Swish"),
        ("3_Dense/config.json", "module_input_name", "token_embeddings"),
        ("3_Dense/config.json", "module_output_name", "scores"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(full, tmp_path, file, setting, value):
    folder = shutil.copytree(full, tmp_path / "model")
    change(folder / file, **{setting: value})
    with pytest.raises(UserError, match=setting):
        lmjax.load(folder)


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        (["Transformer", "WeightedLayerPooling", "Pooling"], "WeightedLayerPooling', which is not supported"),
        (["Router"], "Router', which is not supported"),
        (["StaticEmbedding", "Pooling"], "StaticEmbedding, Pooling, an order"),
        (["Transformer", "StaticEmbedding"], "an order"),
        (["Transformer", "Normalize", "Pooling"], "Transformer, Normalize, Pooling, an order"),
        (["Transformer", "Pooling", "Pooling"], "an order"),
    ],
)
def test_other_modules_and_orders_are_refused_by_name(folder, kinds, message):
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": ""} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(listed))
    with pytest.raises(UserError, match=message):
        lmjax.load(folder)


def test_a_dense_module_is_read_in_half_precision_and_refused_if_pickled_or_misshapen(full, tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(full, tmp_path / "model")
    path = folder / "3_Dense/model.safetensors"
    tensors = {name: tensor.bfloat16() for name, tensor in load_file(path).items()}
    save_file(tensors, path)
    kernel = lmjax.load(folder).weights["embedding"]["layer_1"]["kernel"]
    np.testing.assert_array_equal(kernel, tensors["linear.weight"].float().T)
    change(folder / POOLING, pooling_mode="mean")
    with pytest.raises(UserError, match=r"embedding/layer_1/kernel has shape \(96, 12\)"):
        lmjax.load(folder)
    path.rename(path.with_name("pytorch_model.bin"))
    with pytest.raises(UserError, match=r"3_Dense has no model\.safetensors\. Pickled"):
        lmjax.load(folder)


def test_a_model_that_the_first_release_saved_still_reads_texts_up_to_its_encoders_limit(folder, tmp_path):
    expected = reference(folder).encode(TEXTS)
    lmjax.load(folder).save(tmp_path / "saved")
    old = {"pooling": "mean", "normalize": True, "max_length": 9}
    change(tmp_path / "saved/lmjax.json", embedding=old)
    assert_near(lmjax.load(tmp_path / "saved").embed(TEXTS), expected)
    change(tmp_path / "saved/lmjax.json", embedding=old | {"pooling": "cls and Dense"})
    model = lmjax.load(tmp_path / "saved")
    assert_near(model.embed(TEXTS, pooling="mean"), expected)
    with pytest.raises(UserError, match=r"without its own pooling \(cls and Dense\)"):
        model.embed(TEXTS)


def untrained(model, task, examples=(), **settings):
    """The model that a run starts from, with random weights for what is new."""
    start = initial_model(model, task, examples, **settings)
    shapes = start.predictor("float32").parameter_spec.shapes
    rng = np.random.default_rng(0)
    fresh = jax.tree.map(lambda like: rng.normal(0, 0.3, like.shape).astype(np.float32), shapes)
    weights = {part: start.weights.get(part, fresh[part]) for part in shapes}
    return lmjax.Model(start.description, start.tokenizer, weights, "float32")


@pytest.mark.slow
def test_a_fine_tuned_classifier_exports_with_its_head_as_dense_and_loads_back(full, tmp_path):
    table = write_rows(tmp_path / "table.csv", [["text", "label"], *[[f"w{n}", "xyz"[n % 3]] for n in range(5, 35)]])
    train = lmjax.TrainConfig(steps=2, batch_size=4, learning_rate=1e-2)
    config = lmjax.FinetuneConfig(model=str(full), task="classify", data=str(table), train=train, dtype="float32")
    model = lmjax.load(lmjax.run(lmjax.override(config, {"workdir": str(tmp_path / "run")}))["model"])
    result = lmjax.run(lmjax.ExportConfig(model=str(tmp_path / "run"), output=str(tmp_path / "exported")))
    assert result["architecture"] == "SentenceTransformer"
    chances = reference(tmp_path / "exported").encode(TEXTS, convert_to_tensor=True).softmax(1)
    expected = [{"label": "xyz"[row.argmax()], "score": pytest.approx(row.max().item(), abs=1e-5)} for row in chances]
    assert model.predict(TEXTS) == expected
    assert lmjax.load(tmp_path / "exported").predict(TEXTS) == expected

    headless = reference(exported(model, tmp_path / "headless", with_head=False))
    assert_near(headless.encode(TEXTS), model.embed(TEXTS))
    assert (headless.prompts["passage"], headless.similarity_fn_name) == ("w13 ", "dot")


@pytest.mark.parametrize("freeze", [False, True])
def test_a_regressor_starts_from_the_embedders_own_vectors(plain, tmp_path, freeze):
    model = untrained(lmjax.load(plain), Regress("regress", any_texts=True, mean=50, std=7), freeze=freeze)
    layer = model.weights["head"]["segment"]
    values = (4 * reference(plain).encode(PAIRS) @ layer["kernel"] + layer["bias"]) * 7 + 50  # 4 is the width's root
    assert_near([answer["value"] for answer in model.predict(PAIRS)], values[:, 0])
    assert_near(reference(exported(model, tmp_path / "exported")).encode(PAIRS), values)


def test_a_frozen_run_that_the_first_release_began_goes_on_mixing_the_layers(plain, table, tmp_path):
    config = lmjax.FinetuneConfig(
        model=str(plain), task="classify", data=str(table), text="body", label="topic", freeze=True
    )

    def planned_layers():
        _, _, plan = load_and_plan(config, read_data_record(tmp_path))
        return plan.config.layers

    assert planned_layers() == "top"
    shutil.copytree(ROOT / "tests/promises/v1/finetuning", tmp_path, dirs_exist_ok=True)
    assert planned_layers() == "mix"


def test_the_pooler_gives_transformers_own_class_and_the_export_still_embeds_alike(plain, tmp_path):
    folder = tmp_path / "exported"
    model = untrained(lmjax.load(plain), Regress("regress", any_texts=True), pooling="pooler", max_length=12)
    assert to_huggingface(folder, model, True) == "BertForSequenceClassification"
    reloaded = lmjax.load(folder)
    unit_vectors = reference(plain).encode(TEXTS)
    assert_near(reference(folder).encode(TEXTS), unit_vectors)
    assert_near(reloaded.embed(TEXTS), unit_vectors)
    assert reloaded.description.head.max_length == 12
    assert_near(cross_encoder(folder).predict(PAIRS), values_of(model))


def test_a_tagger_keeps_the_embedders_settings_without_its_dense_layers(full, tmp_path):
    model = untrained(lmjax.load(full), Tag("tag", labels=("a", "b")))
    embedding = lmjax.load(exported(model, tmp_path / "exported", with_head=False)).description.embedding
    assert (embedding.layers, embedding.normalize, embedding.default_prompt) == ((), True, "w11 w12 ")


def test_each_window_of_a_long_text_has_the_prompt(full):
    model = untrained(lmjax.load(full), Classify("classify", labels=("a", "b"), windows=True, overlap=0))
    short, long = model._predictor.featurize([Example((TEXTS[0],)), Example((TEXTS[2],))])
    assert [window.text.ids.tolist() for window in short] == [[2, 11, 12, 7, 9, 3]]
    assert all(window.text.ids[:3].tolist() == [2, 11, 12] and len(window.text.ids) <= 12 for window in long)
    assert {token for window in long for token in window.text.ids[3:-1].tolist()} == set(range(5, 30))


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reranker")
    saved(folder, "Bert", "ForSequenceClassification", num_labels=1, num_hidden_layers=1, max_position_embeddings=32)
    return folder


def values_of(model):
    return [answer["value"] for answer in model.predict(PAIRS)]


@pytest.mark.parametrize(
    "settings",
    [
        {"sbert_ce_default_activation_function": IDENTITY},
        {"sentence_transformers": {"activation_fn": TANH, "version": "4.1.0"}},
        {"sentence_transformers": {"version": "4.1.0"}},
    ],
    ids=str,
)
def test_a_cross_encoder_follows_its_activation_also_once_exported(reranker, tmp_path, settings):
    folder = shutil.copytree(reranker, tmp_path / "model")
    change(folder / "config.json", **settings)
    expected = cross_encoder(folder).predict(PAIRS)
    model = lmjax.load(folder)
    assert_near(values_of(model), expected)
    assert_near(cross_encoder(exported(model, tmp_path / "exported")).predict(PAIRS), expected)
    assert lmjax.load(tmp_path / "exported").description.head.activation == model.description.head.activation


def test_a_cross_encoder_that_the_library_saved_keeps_its_sigmoid_when_tuned_on_probabilities(reranker, tmp_path):
    theirs = cross_encoder(reranker)
    theirs.save(str(tmp_path), create_model_card=False)
    task = Regress("regress", text_pair="other", mean=0.5, std=0.4)
    model = untrained(lmjax.load(tmp_path), task, [Example(PAIRS[0], 0.1), Example(PAIRS[1], 0.9)])
    assert_near(values_of(model), theirs.predict(PAIRS))
    rated = untrained(lmjax.load(tmp_path), task, [Example(PAIRS[0], 0.1), Example(PAIRS[1], 4.0)])
    assert rated.description.head.activation == "identity"


def test_a_cross_encoder_of_modules_is_followed_also_once_exported(encoder, tmp_path):
    followers = [
        modules.Pooling(16, "cls"),
        modules.LayerNorm(16),
        modules.Dense(16, 1, activation_function=None, module_output_name="scores"),
    ]
    folder = save_embedder(tmp_path / "model", encoder, *followers, kind=st.CrossEncoder)
    expected = cross_encoder(folder).predict(PAIRS)
    model = lmjax.load(folder)
    assert_near(values_of(model), expected)
    assert_near(cross_encoder(exported(model, tmp_path / "exported")).predict(PAIRS), expected)


def test_a_regressor_gives_its_own_values_in_cross_encoder_too(reranker, tmp_path):
    inputs = transformers.AutoTokenizer.from_pretrained(reranker)(PAIRS, padding=True, return_tensors="pt")
    logits = transformers.AutoModelForSequenceClassification.from_pretrained(reranker)(**inputs).logits.detach()
    assert_near(cross_encoder(exported(lmjax.load(reranker), tmp_path / "exported")).predict(PAIRS), logits[:, 0])


def test_an_export_over_another_model_moves_its_files_aside_and_names_them(folder, reranker, caplog):
    for name in ("notes.txt", "model-00001-of-00002.safetensors", "adapter_config.json", "vocab.txt"):
        (folder / name).write_text(name)
    before = files_of(folder)
    result = lmjax.run(lmjax.ExportConfig(model=str(reranker), output=str(folder), overwrite=True))
    names = {"model-00001-of-00002.safetensors", "adapter_config.json", "vocab.txt"}
    names |= {"modules.json", MODEL_SETTINGS, ENCODER_SETTINGS}
    assert set(result["moved_aside"]) == {str(folder / "replaced-1" / name) for name in names}
    for name in names:
        assert name in caplog.text
        assert (folder / "replaced-1" / name).read_bytes() == before[folder / name]
    assert all(path.exists() for path in before if path.name not in names)
    assert lmjax.load(folder).description.embedding is None


@pytest.mark.slow
def test_minilm_gives_sentence_transformers_vectors_at_any_length_wherever_it_goes(hub, tmp_path, monkeypatch):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["A goat ate the roses.", " ".join(f"The {number}th Goat ate." for number in range(150))]
    expected = reference(hub(name, weights=True)).encode(texts)
    lmjax.load(name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = lmjax.load(name)
    model.save(tmp_path / "saved")
    for loaded in (model, lmjax.load(tmp_path / "saved")):
        np.testing.assert_allclose(loaded.embed(texts), expected, atol=1e-4)
    np.testing.assert_allclose(reference(exported(model, tmp_path / "exported")).encode(texts), expected, atol=1e-4)

    regressor = untrained(model, Regress("regress"))
    layer = regressor.weights["head"]["segment"]
    values = 384**0.5 * expected @ layer["kernel"] + layer["bias"]
    assert_near([answer["value"] for answer in regressor.predict(texts)], values[:, 0])


@pytest.mark.slow
def test_ms_marcos_cross_encoder_gives_its_own_scores(hub):
    folder = hub("cross-encoder/ms-marco-MiniLM-L6-v2", weights=True)
    pairs = [("What do goats eat?", "Goats eat leaves."), ("What do goats eat?", "Berlin is a city.")]
    found = [answer["value"] for answer in lmjax.load(folder).predict(pairs)]
    assert_near(found, cross_encoder(folder).predict(pairs))
