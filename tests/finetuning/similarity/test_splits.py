import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.finetuning.similarity.splits import read_similarity_splits
from tests.finetuning.similarity.support import config_for, question_rows, write_beir
from tests.support import write_records, write_rows

ROWS = question_rows()[:30]


def read(folder, header, rows, **settings):
    return read_similarity_splits(config_for("", write_rows(folder / "data.csv", [header, *rows]), settings))


def labelled(*labels):
    return [[*row, labels[number % len(labels)]] for number, row in enumerate(ROWS)]


@pytest.mark.parametrize(
    ("header", "rows", "settings", "kind", "num_positives"),
    [
        (["Question", "Answer"], ROWS, {}, "pairs", 30),
        (["q", "a", "score"], labelled(3, 9), {"text": "q", "text_pair": "a", "label": "none"}, "pairs", 30),
        (["anchor", "positive", "negative"], labelled("no", ""), {}, "triplets", 30),
        (["sentence1", "sentence2", "score"], labelled("0,0", "2,5", "5,0"), {}, "scored_pairs", 20),
        (["text", "text_pair", "label"], labelled("TRUE", "false"), {}, "scored_pairs", 15),
        (["query", "positive", "Hard Negative"], labelled("no"), {"text": "query"}, "triplets", 30),
        (["sentence1", "sentence2", "similarity"], labelled(0, 0.5, 4), {}, "scored_pairs", 20),
        (["query", "passage", "label"], labelled(1, 0), {}, "labelled_pairs", 15),
        (["text", "text_pair", "label"], labelled(0, 1, 2), {"label_kind": "score"}, "scored_pairs", 20),
        (["text", "text_pair", "label"], labelled(0, 1, 2), {"label_kind": "entailment"}, "entailment", 10),
        (["premise", "hypothesis", "label"], labelled("Entailment", "neutral", "-"), {}, "entailment", 10),
    ],
)
def test_the_columns_and_labels_decide_the_kind_of_data(tmp_path, header, rows, settings, kind, num_positives):
    splits = read(tmp_path, header, rows, **settings)
    assert splits.train.kind == splits.dev.kind == kind
    assert len(splits.train.positives) + len(splits.dev.positives) == num_positives


@pytest.mark.parametrize(
    ("header", "rows", "settings", "message"),
    [
        (["text", "text_pair", "label"], labelled(0, 1, 2), {}, "label_kind=entailment"),
        (["premise", "hypothesis", "label"], labelled(0, 1), {}, "label_kind=entailment"),
        (["query", "document", "relevance"], labelled(0, 1), {}, "`label=relevance`"),
        (["question", "answer"], ROWS, {"text": "question", "label": "answer"}, "give it as `text_pair`"),
        (["question", "answer"], [[row[0], "the same"] for row in ROWS], {}, "too few different documents"),
        (["question", "answer", "score"], labelled(3, 9), {}, "`label=score`"),
        (["text", "text_pair", "label"], labelled("good", "bad"), {}, "line 2: the label 'good'"),
        (["text", "text_pair", "label"], labelled(1), {}, "label=none"),
        (["text", "text_pair", "label"], labelled(1, ""), {}, "skip_unlabelled"),
        (["text", "other"], ROWS, {}, "give `unpaired`"),
        (["text", "other"], ROWS, {"text_pair": "reply"}, "no column 'reply'.*`text_pair`"),
        (["text", "label"], [[row[0], "one"] for row in ROWS], {}, "only one class"),
        (["question", "answer"], ROWS[:2], {}, "too few"),
        (["question", "answer"], [], {}, "no examples"),
    ],
)
def test_data_that_is_ambiguous_or_unusable_is_refused_with_the_remedy(tmp_path, header, rows, settings, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, header, rows, **settings)


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25), st.booleans()), max_size=60))
def test_no_pair_with_a_held_out_query_is_trained_on(tmp_path_factory, numbers):
    rows = [[f"{'TEXT' if is_upper else 'text'} {first}", f"text {second}"] for first, second, is_upper in numbers]
    splits = read(tmp_path_factory.mktemp("split"), ["text", "text_pair"], rows + ROWS[:8])
    held_out = {(pair.query.lower(), pair.document) for pair in splits.dev.pairs}
    assert held_out
    for query, document, _ in splits.train.pairs:
        assert {query.lower(), document}.isdisjoint(held_out_query for held_out_query, _ in held_out)


def test_examples_that_eval_data_has_too_are_left_out_of_training_and_counted(tmp_path):
    dev = write_rows(tmp_path / "other.csv", [["question", "answer"], *ROWS[:4]])
    splits = read(tmp_path, ["q", "a"], ROWS, text="q", text_pair="a", eval_data=str(dev))
    assert len(splits.dev.documents) == 30
    assert [list(pair[:2]) for pair in splits.train.pairs] == ROWS[4:]
    assert splits.reading.counts() == {"also_held_out": 4}


def test_all_the_scored_pairs_of_a_query_stay_on_one_side(tmp_path):
    rows = [[f"query {number // 5}", f"passage {number}", number % 4 + 0.5] for number in range(200)]
    splits = read(tmp_path, ["query", "passage", "label"], rows)
    assert len(splits.dev.pairs) == 20
    assert {pair.query for pair in splits.dev.pairs}.isdisjoint(pair.query for pair in splits.train.pairs)


def test_a_beir_folder_gives_its_dev_judgements_and_never_its_test_ones(tmp_path):
    with_dev = read_similarity_splits(config_for("", write_beir(tmp_path / "a", ["train", "dev", "test"])))
    assert (len(with_dev.train.pairs), len(with_dev.dev.pairs), len(with_dev.dev.documents)) == (51, 51, 153)
    without_dev = read_similarity_splits(config_for("", write_beir(tmp_path / "b", ["train", "test"])))
    read_queries = {pair.query for pair in [*without_dev.train.pairs, *without_dev.dev.pairs]}
    assert read_queries == {question for question, _ in question_rows()[::2]}
    with pytest.raises(UserError, match="give `unpaired`"):
        read_similarity_splits(config_for("", write_beir(tmp_path / "c", ["test"])))


def test_a_made_query_is_cut_out_of_its_document_which_is_not_trained_on(tmp_path):
    records = [{"title": f"Title {n}.", "text": f"This is sentence {n}. Here is another one, {n}."} for n in range(20)]
    splits = read_similarity_splits(config_for("", write_records(tmp_path / "d.jsonl", records), {"unpaired": True}))
    assert (len(splits.train.documents), len(splits.dev.pairs), len(splits.dev.documents)) == (18, 2, 20)
    for query, rest, _ in splits.dev.pairs:
        assert rest.startswith("Title") and query not in rest
        assert not any(query in document for document in splits.train.documents)


def test_documents_queries_and_judgements_as_three_files_are_read_as_their_folder_is(tmp_path):
    folder = write_beir(tmp_path / "beir")
    rows = [[f"d{number}", answer] for number, (_, answer) in enumerate(question_rows())]
    files = {"queries": str(folder / "queries.jsonl"), "judgements": str(folder / "qrels/train.tsv")}
    apart = read(tmp_path, ["key", "body"], rows, id="key", text="body", **files)
    together = read_similarity_splits(config_for("", folder))
    assert (apart.train, apart.dev) == (together.train, together.dev)

    with pytest.raises(UserError, match="`queries` has no effect without `judgements`"):
        read(tmp_path, ["question", "answer"], ROWS, queries=files["queries"])
