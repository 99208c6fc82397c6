import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.probing.trees import ROOT, read_trees


def conllu(*rows):
    return "# text = x\n" + "".join(f"{n}\t{word}\t_\tX\t_\t_\t{head}\t{name}\t_\t_\n" for n, word, head, name in rows)


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_ranges_and_empty_nodes_are_no_words(write, encoding, ending):
    first = conllu(("1-2", "Zoë's", "_", "_"), (1, "Zoë", 2, "nsubj"), (2, "'s", 0, "root"), ("2.1", "in", "_", "_"))
    path = write(f"{first}\n{conllu((1, '#', 0, 'root'))}".replace("\n", ending), encoding=encoding)
    assert [tree[:3] for tree in read_trees(path)] == [
        (("Zoë", "'s"), (1, ROOT), ("nsubj", "root")),
        (("#",), (ROOT,), ("root",)),
    ]


@pytest.mark.parametrize(
    ("head", "message"),
    [("_", "word 2, 'b', has the head '_'"), (3, "word 2.*'3'"), (2, "word 2.*'2'"), (0, "2 words have the head 0")],
)
def test_a_bad_head_is_named(write, head, message):
    with pytest.raises(UserError, match=f"file, line 2: {message}"):
        list(read_trees(write(conllu((1, "a", 0, "root"), (2, "b", head, "dep")))))
