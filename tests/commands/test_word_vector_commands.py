"""`neighbors`, `export` and the word tasks of `evaluate`, from the command line."""

import re

import jax
import numpy as np
import pytest
from gensim.models import KeyedVectors

from lmjax.commands.flags import parse
from lmjax.commands.neighbors import NeighborsConfig
from lmjax.common.arrays import Inputs
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.static_config import VectorsConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, WordTokenizer
from tests.promises.interface import assert_has_pinned_keys
from tests.support import files_of

WORDS = ["king", "man", "woman", "queen", "seattle", "smile", "café", *(f"w{n}" for n in range(20))]
TABLES = dict(zip(("words", "contexts"), np.random.default_rng(0).normal(size=(2, 27, 6)).astype("f4"), strict=True))
SMALL = "man 1 0 0\nwoman 0 1 0\nking 1 0 1\nprince 2 0 1\nqueen 0 1 1\n"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder that holds the models `vectors` and `transformer`."""
    folder, tokenizer = tmp_path_factory.mktemp("saved"), WordTokenizer(WORDS, lowercase=True)
    words, contexts = ({"tokens": np.pad(table, [(FIRST_WORD_ID, 0), (0, 0)])} for table in TABLES.values())
    vectors = ModelDescription(VectorsConfig(width=6), tokenizer.vocab_size)
    Model(vectors, tokenizer, {"encoder": words, "contexts": contexts}, "float32").save(folder / "vectors")
    transformer = ModelDescription(TransformerConfig(layers=1, width=8, heads=1, feed_forward=8), tokenizer.vocab_size)
    shapes = jax.eval_shape(transformer.build_encoder("float32").init, jax.random.key(0), Inputs.blank())["params"]
    weights = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    Model(transformer, tokenizer, {"encoder": weights}, "float32").save(folder / "transformer")
    return folder


@pytest.fixture
def cli(cli, tmp_path, saved):
    """Runs a command line beside some small files; gives its status, its result and its standard error."""
    (tmp_path / "small.txt").write_text(SMALL)
    (tmp_path / "pairs.txt").write_text("man woman 1\nking queen 3\nKing prince 2\nman frog 5\n")
    (tmp_path / "questions.txt").write_text(": royal\nman king woman queen\nman king woman prince\n: zoo\na b c d\n")

    def call(line):
        status, results, err = cli(line.format(saved=saved))
        return status, results[0] if results else "", err

    return call


@pytest.mark.parametrize(
    ("flags", "form", "matrix"),
    [
        ("--output=out.vec", "word2vec", "words"),
        ("--output=out.bin.gz --matrix=contexts", "word2vec_binary", "contexts"),
        ("--output=out --format=word2vec-binary", "word2vec_binary", "words"),
        ("--output=small.txt --format=glove --overwrite", "glove", "words"),
    ],
)
def test_gensim_reads_an_export_and_lists_the_same_neighbors(cli, flags, form, matrix):
    _, result, _ = cli(f"export --model={{saved}}/vectors {flags}")
    assert (result["format"], result["words"], result["left_out"], result["width"]) == (form, 27, 0, 6)
    theirs = KeyedVectors.load_word2vec_format(result["output"], binary="binary" in form, no_header=form == "glove")
    assert (theirs.index_to_key, theirs.vectors.tolist()) == (WORDS, TABLES[matrix].tolist())
    expected = {
        "Seattle": theirs.most_similar("seattle", topn=8),
        "king-man+woman": theirs.most_similar(["king", "woman"], ["man"], topn=8),
    }
    for model in (f"{{saved}}/vectors --matrix={matrix}", result["output"]):
        assert cli(f"neighbors Seattle --model={model} king-man+woman")[1]["neighbors"] == {
            query: [{"word": word, "cosine": pytest.approx(cosine, abs=1e-6)} for word, cosine in near]
            for query, near in expected.items()
        }


def test_neighbors_stand_side_by_side_and_are_drawn(cli, tmp_path):
    _, result, err = cli("neighbors --model=small.txt man --analogy man king woman --top_k=1 --map=maps/a.png")
    assert re.search(r"man +king - man \+ woman\n.*\n +0.89 prince +0.96 queen\n", err)
    assert (tmp_path / result["map"]).read_bytes().startswith(b"\x89PNG")


def test_many_queries_are_spread_over_tables_that_cut_no_word(cli):
    _, result, err = cli(f"neighbors --model={{saved}}/vectors --top_k=2 {' '.join(WORDS)}")
    listed = [near["word"] for found in result["neighbors"].values() for near in found]
    assert sorted(re.findall(r"\d\.\d\d (\S+)", err)) == sorted(listed) and len(listed) == 54


@pytest.mark.parametrize(
    "line",
    [
        "a --model=m no --overwrite --analogy x y z -",
        "--model m a --overwrite no --analogy=x y z -",
        "--words a no --overwrite true --analogy x y z --words=- --model=m",
    ],
)
def test_words_may_stand_before_between_or_after_the_flags(line):
    expected = NeighborsConfig(model="m", words=("a", "no", "-"), analogy=("x", "y", "z"), overwrite=True)
    assert parse("neighbors", NeighborsConfig, line.split()) == expected


def test_evaluate_reports_coverage_with_the_score(cli):
    # The cosines are 0, 0.5 and 0.949 for the ratings 1, 3 and 2.
    scores = cli("evaluate --model=small.txt --task=similarity --data=pairs.txt")[1]
    assert scores.pop("left_out") == {}
    expected = {"spearman": 50, "pearson": 52.68, "coverage": 75, "examples": 3, "total": 4}
    assert scores == pytest.approx(expected, abs=0.01)
    _, scores, err = cli("evaluate --model=small.txt --task=analogy --data=questions.txt")
    assert_has_pinned_keys("evaluate analogy", scores)
    assert (scores["accuracy"], scores["examples"], scores["coverage"]) == (50, 2, pytest.approx(200 / 3))
    assert re.search(r"royal +50.0 +100.0 +2 +2\n +zoo +0.0 +0.0 +0 +1\n", err)


def test_analogies_use_the_30_000_commonest_words_unless_told_otherwise(cli, tmp_path):
    *common, queen = SMALL.splitlines(keepends=True)
    for fillers, flag, status in [(29_995, "", 0), (29_996, "", 2), (29_996, "--restrict_vocab=30001", 0)]:
        (tmp_path / "large.txt").write_text("".join([*common, *(f"w{n} 0 0 -1\n" for n in range(fillers)), queen]))
        (tmp_path / "one.txt").write_text("man king woman queen")
        assert cli(f"evaluate --model=large.txt --task=analogy --data=one.txt {flag}")[0] == status


def test_a_vector_file_embeds_texts_in_the_case_of_its_entries(tmp_path):
    (tmp_path / "uncased").write_text("apple 1 0\npie 0 1\n")
    (tmp_path / "cased").write_text("apple 1 0\npie 0 1\nApple 3 0\n")
    uncased, cased = load(tmp_path / "uncased"), load(tmp_path / "cased")
    assert (uncased.tokenizer.lowercase, cased.tokenizer.lowercase) == (True, False)
    assert uncased.embed(["Apple PIE, please"]).tolist() == [[0.5, 0.5]]
    assert cased.embed(["Apple PIE, please"]).tolist() == [[1.5, 0.5]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("neighbors --model=small.txt", "Give some words"),
        ("neighbors --model=small.txt king quen", "'quen' is not among .* spellings: queen"),
        ("neighbors --model=small.txt --analogy man king", "--analogy takes three words"),
        ("neighbors --model=small.txt king --matrix=contexts", "only one matrix"),
        ("neighbors --model=small.txt king --top_k=0", "--top_k must be positive"),
        ("neighbors --model=small.txt king --map=pairs.txt", "--map=pairs.txt must end in one of .png"),
        ("neighbors --model=small.txt king --map=a.png --top_k=500", "--map draws up to 400 words"),
        ("neighbors --model=questions.txt king", "questions.txt, line 1: .* neither a word2vec header"),
        ("neighbors --model={saved}/vectors/lmjax.json king", "Give the model's folder"),
        ("neighbors --model={saved}/transformer king", "no word vectors"),
        ("export --model={saved}/transformer --output=a.txt", "no word vectors"),
        ("export --model=small.txt", "--output is missing"),
        ("export --model=small.txt --output=pairs.txt", "pairs.txt exists.*--overwrite"),
        ("export --model=small.txt --output=a.dat", "Give --format=word2vec"),
        ("export --model=small.txt --output=a.txt --format=csv", "--format takes one of word2vec"),
        ("evaluate --model={saved}/transformer --task=similarity --data=pairs.txt", "no word vectors"),
        ("evaluate --model=small.txt --data=pairs.txt", "--task=similarity or --task=analogy"),
        ("evaluate --model=small.txt --task=analogy --data=pairs.txt", "pairs.txt, line 1"),
        ("evaluate --model=small.txt --task=analogy --data=.", "names several files"),
        ("evaluate --model=small.txt --task=analogy --data=questions.txt --report=r", "neither .* nor --report"),
        ("evaluate --model=small.txt --task=similarity --data=pairs.txt --restrict_vocab=2", "1 of the 4 rows"),
    ],
)
def test_a_mistake_exits_with_status_2_names_its_cause_and_changes_nothing(cli, tmp_path, line, message):
    before = files_of(tmp_path)
    status, result, err = cli(line)
    assert (status, result) == (2, "") and re.search(message, err)
    assert files_of(tmp_path) == before
