"""Tiny static embedders that model2vec and sentence-transformers saved, compared with those libraries."""

import json
import pickle
from dataclasses import replace

import jax
import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file, save_file

import lmjax
from lmjax import UserError
from lmjax.inference.jax_embedder import JaxEmbedder
from lmjax.nn.execution import DEFAULT_EXECUTION
from tests.interop.references import assert_near, torch
from tests.support import write_rows

model2vec = pytest.importorskip("model2vec")
st = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

WORDS = ["a", "b", "c", "whale", "goat", "ship", "rose", "farmer", "harbour", "meadow"]
WIDTH = 8


def wordpiece():
    entries = ["[PAD]", "whale", "[UNK]", *(word for word in WORDS if word != "whale"), "##s"]
    model = tokenizers.models.WordPiece({entry: index for index, entry in enumerate(entries)}, unk_token="[UNK]")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(["[PAD]", "[UNK]"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("[PAD] $A", special_tokens=[("[PAD]", 0)])
    return tokenizer


def unigram():
    """It has no special token."""
    entries = [("▁", -3.0), ("<unk>", 0.0), ("s", -2.0), *((f"▁{word}", -1.0) for word in WORDS)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(entries, unk_id=1, byte_fallback=False))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    return tokenizer


def random_texts(extra_words=("Whales", "ж", "[PAD]", "[CLS]", "<unk>")):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice([*WORDS, *extra_words], rng.integers(1, 14))) for _ in range(60)]


TEXTS = [*random_texts(), "ж ж", "ж ж ж ж a b c a b c a b c a b c"]
SHORT_TEXTS = ["a ж b", "Whales", "goat c"]


def random_table(rows):
    return np.random.default_rng(1).normal(size=(rows, WIDTH)).astype(np.float32)


def save_model2vec(folder, make_tokenizer=wordpiece, dtype=None, shares_rows=False, **settings):
    tokenizer = make_tokenizer()
    size = tokenizer.get_vocab_size()
    table = random_table(size)
    if shares_rows:
        rng = np.random.default_rng(2)
        table = table[:5]
        settings |= {"token_mapping": rng.integers(5, size=size), "weights": rng.uniform(0.1, 2, size)}
    if dtype:
        table = (30 * table).astype(dtype)
    model2vec.StaticModel(table, tokenizer, **settings).save_pretrained(folder)
    return folder


def their_vectors(folder, texts):
    model = model2vec.StaticModel.from_pretrained(folder)
    model.embedding = model.embedding.astype(np.float32)  # It would round its results to a table's float16.
    return model.encode(texts)


def reference(folder):
    return st.SentenceTransformer(str(folder), device="cpu", local_files_only=True)


def export(model, folder):
    model.save(folder / "saved")
    return lmjax.run(lmjax.ExportConfig(model=str(folder / "saved"), output=str(folder / "exported")))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"normalize": True},
        {"max_length": 6},
        {"max_length": None, "make_tokenizer": unigram},
        {"max_length": 5, "make_tokenizer": unigram},
        {"dtype": np.int8},
        {"dtype": np.float16},
        {"dtype": np.int8, "shares_rows": True},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_a_model2vec_folder_gives_model2vecs_vectors(tmp_path, settings):
    save_model2vec(tmp_path, **settings)
    assert_near(lmjax.load(tmp_path).embed(TEXTS), their_vectors(tmp_path, TEXTS))


def test_an_early_folder_without_modules_is_known_by_its_config_and_read_up_to_512_tokens(tmp_path):
    save_model2vec(tmp_path, max_length=None)
    (tmp_path / "modules.json").unlink()
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "model2vec", "normalize": True, "apply_pca": 8}))
    texts = ["a " * 512 + "b " * 100, "goat"]
    assert_near(lmjax.load(tmp_path).embed(texts), their_vectors(tmp_path, texts))


def test_a_model2vec_model_is_the_same_once_saved_pickled_or_exported(tmp_path):
    original = save_model2vec(tmp_path / "original", shares_rows=True, normalize=True, max_length=6)
    expected = their_vectors(original, TEXTS)
    model = lmjax.load(original)
    result = export(model, tmp_path)
    assert result == {"format": "hf", "architecture": "SentenceTransformer", "output": str(tmp_path / "exported")}
    for again in (lmjax.load(tmp_path / "saved"), pickle.loads(pickle.dumps(model)), lmjax.load(tmp_path / "exported")):
        assert again.description == model.description
        assert_near(again.embed(TEXTS), expected)
    assert_near(their_vectors(tmp_path / "exported", TEXTS), expected)
    are_whole = [len(text) <= 6 * model.config.characters_per_token for text in TEXTS]
    assert_near(reference(tmp_path / "exported").encode(TEXTS)[are_whole], expected[are_whole])


def test_an_export_says_when_unknown_tokens_would_shorten_its_vectors(tmp_path):
    model = lmjax.load(save_model2vec(tmp_path / "original"))
    assert export(model, tmp_path)["not_exported"] == ["removal of unknown tokens"]
    known_share = [[2 / 3], [1], [1]]
    assert_near(reference(tmp_path / "exported").encode(SHORT_TEXTS), model.embed(SHORT_TEXTS) * known_share)


@pytest.mark.parametrize("truncation", [None, "right", "left"])
def test_a_static_embedding_with_modules_and_a_prompt_is_followed_also_once_exported(tmp_path, truncation):
    tokenizer = wordpiece()
    if truncation:
        tokenizer.enable_truncation(6, direction=truncation)
    torch.manual_seed(0)
    static = modules.StaticEmbedding(tokenizer, random_table(tokenizer.get_vocab_size()))
    steps = [static, modules.Dense(WIDTH, 5, activation_function=None)]
    theirs = st.SentenceTransformer(modules=steps, device="cpu", prompts={"query": "ship "}, similarity_fn_name="dot")
    theirs.save(str(tmp_path / "original"), create_model_card=False)
    texts = [*TEXTS, "a " * 600 + "b " * 600, "\x00"]

    model = lmjax.load(tmp_path / "original")
    assert_near(model.embed(texts), theirs.encode(texts))
    assert_near(model.embed(texts, prompt_name="query"), theirs.encode_query(texts))
    assert "not_exported" not in export(model, tmp_path)
    again = reference(tmp_path / "exported")
    assert_near(again.encode_query(texts), theirs.encode_query(texts))
    assert again.similarity_fn_name == "dot"


def test_a_new_length_and_normalisation_are_exported(tmp_path):
    model = lmjax.load(save_model2vec(tmp_path / "original"))
    embedding = replace(model.description.embedding, normalize=True, max_length=4)
    trained = lmjax.Model(replace(model.description, embedding=embedding), model.tokenizer, model.weights, "float32")
    export(trained, tmp_path)
    texts = ["a b c a b c c c", "goat"]
    assert_near(reference(tmp_path / "exported").encode(texts), trained.embed(texts))


def test_packed_rows_give_the_same_vectors_and_a_gradient_for_the_known_tokens_alone(tmp_path):
    model = lmjax.load(save_model2vec(tmp_path))
    embedder = JaxEmbedder(model.module, model.tokenizer, model.description.embedding)

    def embed(weights, texts):
        return embedder.embed_rows(weights, model.inputs(texts), DEFAULT_EXECUTION, embedder.plan(), max_segments=1)

    assert_near(jax.jit(lambda weights: embed(weights, TEXTS))(model.weights)[:, 0], their_vectors(tmp_path, TEXTS))
    gradient = jax.jit(jax.grad(lambda weights: embed(weights, ["whale ж a"]).sum()))(model.weights)
    assert np.asarray(gradient["encoder"]["tokens"])[:, 0].tolist() == [0, 0.5, 0, 0.5] + [0] * 10


@pytest.mark.slow
def test_a_classifier_on_a_static_embedder_learns_at_the_default_rate_and_exports(tmp_path):
    folder = save_model2vec(tmp_path / "model", normalize=True)
    rows = [[text, "yes" if "goat" in text else "no"] for text in random_texts(extra_words=["ж"])]
    table = write_rows(tmp_path / "table.csv", [["text", "label"], *rows])
    paths = {"model": folder, "data": table, "eval_data": table, "workdir": tmp_path / "run"}
    train = lmjax.TrainConfig(steps=600, batch_size=60)
    config = lmjax.FinetuneConfig(**paths, task="classify", cross_validate=False, train=train, dtype="float32")
    assert lmjax.run(config)["accuracy"] > 95

    lmjax.run(lmjax.ExportConfig(model=str(tmp_path / "run"), output=str(tmp_path / "exported")))
    chances = reference(tmp_path / "exported").encode(SHORT_TEXTS, convert_to_tensor=True).softmax(1)
    expected = [
        {"label": ["no", "yes"][row.argmax()], "score": pytest.approx(row.max().item(), abs=1e-5)} for row in chances
    ]
    assert lmjax.load(tmp_path / "run").predict(SHORT_TEXTS) == expected
    assert lmjax.load(tmp_path / "exported").predict(SHORT_TEXTS) == expected
    for settings, message in [({"pooling": "cls"}, "must be one of mean"), ({"layers": "mix"}, "no layers to mix")]:
        with pytest.raises(UserError, match=message):
            lmjax.run(lmjax.FinetuneConfig(**paths, task="classify", **settings))


def test_many_texts_keep_their_order_and_those_cut_or_unknown_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("lmjax.inference.static_pooling._CHUNK_CHARACTERS", 20)
    folder = save_model2vec(tmp_path / "model", max_length=6)
    lines = ["goat", "", "ж", "a b c a b c a", "farmer harbour meadow farmer", "rose"]
    (tmp_path / "texts.txt").write_text("\n".join(lines), "utf-8")
    config = lmjax.EmbedConfig(model=str(folder), input=str(tmp_path / "texts.txt"), output=str(tmp_path / "v.npy"))
    result = lmjax.run(config)
    assert (result["examples"], result["empty"], result["no_known_word"], result["cut"]) == (6, 1, 1, 2)
    assert_near(np.load(tmp_path / "v.npy"), their_vectors(folder, lines))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"embeddings": random_table(4)}, "embeddings has 4 rows, and tokenizer.json has 13 tokens"),
        ({"embeddings": np.zeros(13, np.float32)}, "must be a matrix"),
        ({"embeddings": np.full((13, 2), np.nan, np.float32)}, "holds NaN"),
        ({"mapping": np.full(13, 13)}, "mapping must hold row numbers of embeddings, from 0 to 12"),
        ({"weights": np.ones(3, np.float32)}, "weights has 3 rows"),
        ({"embeddings.indices": np.zeros(3, np.int32)}, "the tensor embeddings.indices"),
    ],
)
def test_tensors_that_do_not_fit_are_refused_by_name(tmp_path, tensors, message):
    path = save_model2vec(tmp_path) / "model.safetensors"
    save_file(load_file(path) | tensors, path)
    with pytest.raises(UserError, match=message):
        lmjax.load(tmp_path)


@pytest.mark.parametrize("settings", [{"max_length": 0}, {"max_length": "8"}, {"normalize": "yes"}], ids=str)
def test_a_bad_setting_is_refused_by_name(tmp_path, settings):
    (save_model2vec(tmp_path) / "config.json").write_text(json.dumps(settings))
    with pytest.raises(UserError, match=f"config.json.*{next(iter(settings))}"):
        lmjax.load(tmp_path)
