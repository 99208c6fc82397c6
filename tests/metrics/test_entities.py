from itertools import pairwise, product

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from seqeval.metrics import classification_report
from seqeval.metrics.sequence_labeling import get_entities
from seqeval.scheme import IOB2, IOBES, Entities

from lmjax.metrics.entities import allowed_transitions, entity_scores, is_chunked, scheme_labels, to_entities, to_tags

SCHEMES = ["iob1", "iob2", "bioes"]
TYPES = ["PER", "creative-work"]
TAGS = ["O", *(f"{prefix}-{kind}" for prefix in "BIES" for kind in TYPES)]


def by_seqeval(tags):
    return [(start, last + 1, kind) for kind, start, last in get_entities(list(tags))]


def every_annotation(length, start=0):
    if start == length:
        yield []
        return
    yield from every_annotation(length, start + 1)
    for end, kind in product(range(start + 1, length + 1), TYPES):
        for rest in every_annotation(length, end):
            yield [(start, end, kind), *rest]


def test_every_short_sequence_is_read_as_seqeval_reads_it_however_ill_formed():
    for length in range(5):
        for tags in product(TAGS, repeat=length):
            assert to_entities(tags) == by_seqeval(tags), tags


@given(st.lists(st.sampled_from(TAGS), max_size=12))
def test_bilou_is_read_as_bioes(tags):
    assert to_entities([tag.replace("E-", "L-").replace("S-", "U-") for tag in tags]) == by_seqeval(tags)


def test_a_tag_without_a_prefix_is_inside_an_entity_of_its_name():
    tags = ["LOC", "LOC", "ORG", "O", "B-EVENT", "EVENT", "creative-work"]
    assert to_entities(tags) == [(0, 2, "LOC"), (2, 3, "ORG"), (4, 6, "EVENT"), (6, 7, "creative-work")]


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("iob1", "I-A I-A I-A B-A I-B O I-B"),
        ("iob2", "B-A I-A I-A B-A B-B O B-B"),
        ("bioes", "B-A I-A E-A S-A S-B O S-B"),
    ],
)
def test_each_scheme_spells_adjacent_entities_in_its_own_way(scheme, expected):
    assert to_tags([(6, 7, "B"), (3, 4, "A"), (0, 3, "A"), (4, 5, "B")], 7, scheme) == expected.split()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_seqeval_recovers_the_entities_from_their_tags(scheme):
    for entities in every_annotation(4):
        tags = to_tags(entities, 4, scheme)
        assert by_seqeval(tags) == entities
        if strict := {"iob2": IOB2, "bioes": IOBES}.get(scheme):
            assert [(e.start, e.end, e.tag) for e in Entities([tags], strict).entities[0]] == entities


@pytest.mark.parametrize("entities", [[(0, 2, "A"), (1, 3, "B")], [(1, 1, "A")], [(2, 4, "A")], [(-1, 1, "A")]])
def test_entities_that_tags_cannot_spell_are_refused(entities):
    with pytest.raises(ValueError, match="entity"):
        to_tags(entities, 3, "iob2")


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("length", range(5))
def test_the_legal_paths_are_exactly_the_spellings_of_some_entities(scheme, length):
    labels = scheme_labels(TYPES, scheme)
    legal, boundary = allowed_transitions(labels, scheme), len(labels)
    assert legal.dtype == bool and legal.shape == (boundary + 1, boundary + 1)
    paths = {
        tuple(labels[index] for index in path)
        for path in product(range(boundary), repeat=length)
        if all(legal[move] for move in pairwise([boundary, *path, boundary]))
    }
    assert paths == {tuple(to_tags(entities, length, scheme)) for entities in every_annotation(length)}


def test_labels_start_with_o_and_ignore_the_order_of_types():
    assert scheme_labels(["PER", "LOC", "PER"], "iob2") == ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [("O B-PER", True), ("U-LOC L-LOC", True), ("O O", False), ("", False), ("IN NN", False), ("B-NP -LRB-", False)],
)
def test_tags_are_chunked_when_all_but_o_have_a_prefix(tags, expected):
    assert is_chunked(iter(tags.split())) is expected


@given(st.lists(st.lists(st.tuples(*[st.sampled_from(TAGS)] * 2), min_size=1, max_size=8), min_size=1, max_size=8))
def test_entity_scores_match_seqeval(sentences):
    gold, predicted = ([[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1))
    assume(any(map(by_seqeval, gold + predicted)))
    report = classification_report(gold, predicted, output_dict=True, zero_division=0)
    scores = entity_scores(list(map(to_entities, gold)), list(map(to_entities, predicted)))
    assert set(scores["classes"]) == {name for name in report if not name.endswith(" avg")}
    for name, ours in [("micro avg", scores), *scores["classes"].items()]:
        expected = [100 * report[name][key] for key in ("precision", "recall", "f1-score")]
        assert [ours["precision"], ours["recall"], ours["f1"]] == pytest.approx(expected)
    assert all(ours["support"] == report[kind]["support"] for kind, ours in scores["classes"].items())


def test_sentences_without_entities_score_zero():
    assert entity_scores([[]], [[]]) == {"precision": 0, "recall": 0, "f1": 0, "classes": {}}
