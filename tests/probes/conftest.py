import pytest

TREES = [
    [("w5", 2, "det"), ("w6-w7", 3, "nsubj"), ("w8", 0, "root"), ("w9", 5, "det"), ("w10", 3, "obj")],
    [("w11", 0, "root"), ("w12", 4, "det"), ("w13", 4, "amod"), ("w14-w15", 1, "obj")],
    [("w16", 2, "nsubj"), ("w17", 0, "root"), ("w18", 4, "det"), ("w19", 2, "obj")],
    [("w20", 0, "root")],
]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a small random model of a family, and transformers' own."""
    from tests.interop.references import saved

    made = {}

    def model(family="Bert"):
        if family not in made:
            folder = tmp_path_factory.mktemp(family)
            suffix = {"GPT2": "LMHeadModel", "T5": "ForConditionalGeneration"}.get(family, "ForMaskedLM")
            made[family] = folder, saved(folder, family, suffix, attn_implementation="eager")
        return made[family]

    return model


@pytest.fixture(scope="session")
def treebank(tmp_path_factory):
    """A CoNLL-U file, and its sentences. A word with a hyphen is three tokens."""
    path = tmp_path_factory.mktemp("treebank") / "trees.conllu"
    sentences = (
        "".join(f"{n}\t{word}\t_\tX\t_\t_\t{head}\t{name}\t_\t_\n" for n, (word, head, name) in enumerate(tree, 1))
        for tree in TREES
    )
    path.write_text("\n".join(sentences))
    return path, TREES


@pytest.fixture(scope="session")
def spell():
    """A sentence's ids between [CLS] and [SEP], and each word's places among them."""

    def spelled(words, opening=(2,), closing=(3,)):
        ids, places = [*opening], []
        for word in words:
            own = [1 if piece == "-" else int(piece[1:]) for piece in word.replace("-", " - ").split()]
            places.append(list(range(len(ids), len(ids) + len(own))))
            ids += own
        return [*ids, *closing], places

    return spelled
