import pytest

from lmjax.data.formats.tagging.tag_spelling import TagSet


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B I O B", [(0, 2, "ENTITY"), (3, 4, "ENTITY")]),
        ("B M E S", [(0, 3, "ENTITY"), (3, 4, "ENTITY")]),
        ("b-per i-per o", [(0, 2, "per")]),
        ("B-PER I_PER 0 b-PER _", [(0, 2, "PER"), (3, 4, "PER")]),
        ("B-PER I-per O", [(0, 2, "PER")]),
        ("B-us I-us B-US I-US", [(0, 2, "us"), (2, 4, "US")]),
        ("PER-I PER-I O", [(0, 2, "PER")]),
        ("B-creative-work I-creative-work O", [(0, 2, "creative-work")]),
        ("E-MAIL-B E-MAIL-I O", [(0, 2, "E-MAIL")]),
        ("B-VITAMIN-B I-VITAMIN-B O", [(0, 2, "VITAMIN-B")]),
        ("B-I I-I O", [(0, 2, "I")]),
        ("I-B I-I O", [(0, 2, "I")]),
        ("P I I O", [(0, 1, "P"), (1, 3, "I")]),
        ("E-MAIL E-MAIL O", [(0, 2, "E-MAIL")]),
        ("B-PER I-PER E-MAIL E-MAIL O", [(0, 2, "PER"), (2, 4, "E-MAIL")]),
        ("B-CELL B-CELL MISC O GENE", [(0, 2, "B-CELL"), (2, 3, "MISC"), (4, 5, "GENE")]),
        ("PER B-PER PER O", [(0, 1, "PER"), (1, 3, "PER")]),
    ],
)
def test_a_whole_set_of_tags_tells_roles_from_types(tags, expected):
    assert TagSet.of(tags.split()).entities(tags.split()) == expected


@pytest.mark.parametrize(
    "tags", ["NN VB -LRB- IN", "N V O S L M E U", "A B C", "B S", "N-S V-I", "0 1 2", "B-NP -LRB-"]
)
def test_parts_of_speech_are_not_taken_for_the_roles_in_entities(tags):
    assert not TagSet.of(tags.split()).has_only_roles


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ("O I-X", "B-A I-A I-A B-A O"),
        ("O S-X", "B-A I-A E-A S-A O"),
        ("O X_U", "A_B A_I A_L A_U O"),
        ("o b-x m-x", "b-A m-A m-A b-A o"),
        ("O B", "B I I B O"),
        ("O X", "A A A B-A O"),
    ],
)
def test_a_role_that_was_not_seen_is_spelled_after_the_others(seen, expected):
    assert TagSet.of(seen.split()).spelling.write([(0, 3, "A"), (3, 4, "A")], 5) == expected.split()
