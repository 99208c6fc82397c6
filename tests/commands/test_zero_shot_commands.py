"""`predict --candidates` and `evaluate --zero_shot`, with a static embedder that knows the topics' words."""

import numpy as np
import pytest
import tokenizers

import lmjax
from tests.support import ROOT, TOPICS, read_rows, write_rows

ROWS = [
    ["The goat and the barn.", "farm"],
    ["A whale.", "sea"],
    ["The comet and the pilot.", "sky"],
    ["A storm", "sky"],
]
ANSWERS = ["farm", "sea", "sky", "sea"]


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    model2vec = pytest.importorskip("model2vec")
    topic_by_word = {word: topic for topic, name in enumerate(TOPICS) for word in [name, *TOPICS[name]]}
    ids = {word: index for index, word in enumerate(["[UNK]", *topic_by_word])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    table = np.eye(4)[[3, *topic_by_word.values()]] + np.random.default_rng(0).normal(size=(len(ids), 4)) / 10
    folder = tmp_path_factory.mktemp("static")
    model2vec.StaticModel(table.astype(np.float32), tokenizer).save_pretrained(folder)
    return folder


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "t.csv", [["body", "topic"], *ROWS])


def test_predict_routes_rows_by_names_or_descriptions_from_flags_or_files(cli, embedder, data, tmp_path):
    command = ["predict", f"--model={embedder}", "--task=classify", "--input=t.csv", "--text=body"]
    status, _, _ = cli([*command, "--candidates", "farm", "Team 2=sailor and anchor", "sky", "--output=o.csv"])
    _, *routed = read_rows(tmp_path / "o.csv")
    assert status == 0 and [row[2] for row in routed] == ["farm", "Team 2", "sky", "Team 2"]

    write_rows(
        tmp_path / "c.csv", [["label", "description"], ["farm", ""], ["Team 2", "sailor and anchor"], ["sky", ""]]
    )
    (tmp_path / "c.txt").write_text("farm\n\nTeam 2 = sailor and anchor\nsky\n")
    for name in ("c.csv", "c.txt"):
        _, answers, _ = cli([*command, f"--candidates={name}"])
        assert [[answer["label"], str(answer["score"])] for answer in answers] == [row[2:4] for row in routed]


def test_evaluate_takes_the_candidates_from_the_datas_labels(cli, embedder, data):
    _, (result,), _ = cli(f"evaluate --model={embedder} --zero_shot --data=t.csv --text=body --label=topic")
    assert (result["accuracy"], result["examples"], list(result["classes"])) == (75, 4, list(TOPICS))


def test_an_answer_depends_on_the_unlabelled_texts_and_on_no_other_input(cli, embedder, data, tmp_path):
    (tmp_path / "u.txt").write_text("A whale.\n\n" * 20)
    flags = "--candidates farm sea sky --input=t.csv --text=body --top_k=0 --unlabelled=u.txt"
    _, answers, _ = cli(f"predict --model={embedder} {flags}")
    lmjax.zero_shot(embedder, list(TOPICS), unlabelled=["A whale."] * 20).save(tmp_path / "saved")
    (alone,) = lmjax.load(tmp_path / "saved").predict(["A whale."], top_k=0)
    (unadapted,) = lmjax.zero_shot(embedder, list(TOPICS)).predict(["A whale."], top_k=0)
    assert [answer["label"] for answer in answers] == ANSWERS
    assert alone["top"][1]["score"] == pytest.approx(answers[1]["top"][1]["score"], rel=1e-4, abs=0)
    assert alone["top"][1]["score"] < 0.99 * unadapted["top"][1]["score"]


@pytest.mark.parametrize(
    ("texts", "is_adapted"), [(["A whale.", "A goat.", "A comet."], True), (["A whale."] * 3, False)]
)
def test_labels_are_adapted_to_a_large_input_in_which_they_all_occur(cli, embedder, tmp_path, texts, is_adapted):
    (tmp_path / "in.txt").write_text("\n".join(texts * 40))
    command = f"predict --model={embedder} --candidates farm sea sky --input=in.txt --top_k=0"
    _, by_default, _ = cli(command)
    _, adapted, _ = cli(f"{command} --unlabelled=in.txt")
    _, as_named, _ = cli(f"{command} --unlabelled=none")
    assert adapted != as_named and by_default == (adapted if is_adapted else as_named)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict --model={bert} --candidates farm sea", "all-MiniLM-L6-v2"),
        ("predict --model={embedder}", "--candidates"),
        ("predict --model={embedder} --candidates farm volcano", "no word of the label 'volcano'"),
        ("predict --model={embedder} --candidates farm sea --labels a b", "as --candidates"),
        ("predict --model=./absent --candidates farm,sea", "spaces between"),
        ("predict --model=./absent --candidates farm sea farm=goat", "2 times"),
        ("predict --model=./absent --candidates farm sea --task=ner", "--task=classify"),
        ("predict --model=./absent --candidates farm sea --text_pair=topic", "one text"),
        ("predict --model=./absent --candidates farm sea --template=about", "needs {}"),
        ("predict --model=./absent --candidates farm sea --precision=90", "held-out"),
        ("predict --model=./absent --unlabelled=t.csv", "--candidates"),
        ("evaluate --model={embedder} --task=classify", "--zero_shot"),
        ("evaluate --model=./absent --candidates farm sea", "line 4: the label 'sky' is none of"),
        ("evaluate --model=./absent --zero_shot --task=sts", "--zero_shot is only for"),
    ],
)
def test_what_cannot_be_answered_is_refused_with_a_remedy(cli, embedder, data, line, cause):
    line = line.format(embedder=embedder, bert=ROOT / "tests/promises/v1/bert")
    files = "--input=t.csv" if line.startswith("predict") else "--data=t.csv --label=topic"
    status, _, log = cli(f"{line} {files} --text=body")
    assert status == 2 and cause in log
