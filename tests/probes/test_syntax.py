from functools import cache
from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lmjax import ProbeConfig, run
from lmjax.probes.eisner import best_tree
from tests.interop.references import assert_near, torch
from tests.promises.interface import assert_has_pinned_keys


@cache
def projective_trees(n):
    """Those with one root, in which a head is above every word between it and its dependent."""

    def is_projective(heads):
        above = [{word} for word in range(n)]
        for _ in range(n):
            above = [own | ({-1} if head < 0 else above[head]) for own, head in zip(above, heads, strict=True)]
        spanned = ((head, range(min(head, word), max(head, word))) for word, head in enumerate(heads) if head >= 0)
        return all(-1 in own for own in above) and all(head in above[x] for head, inner in spanned for x in inner)

    return [list(heads) for heads in product(range(-1, n), repeat=n) if heads.count(-1) == 1 and is_projective(heads)]


def total(scores, heads):
    return sum(scores[word, head] for word, head in enumerate(heads) if head >= 0)


def best_of_all(scores, root=None):
    trees = [heads for heads in projective_trees(len(scores)) if root is None or heads[root] == -1]
    return max(trees, key=lambda heads: total(scores, heads))


def reference_impact(reference, ids, places, layer=-1):
    def vectors(*words):
        masked = torch.tensor([ids])
        masked[0, [place for word in words for place in places[word]]] = 4
        return reference(input_ids=masked, output_hidden_states=True).hidden_states[layer][0, places[words[0]]]

    impact = np.zeros((len(places),) * 2)
    for i, j in permutations(range(len(places)), 2):
        impact[i, j] = (vectors(i) - vectors(i, j)).norm(dim=1).mean()
    return impact


@given(st.integers(1, 5).flatmap(lambda n: arrays(int, (n, n), elements=st.integers(-9, 9), fill=st.nothing())))
def test_eisner_finds_the_best_of_all_projective_trees(scores):
    assert len(projective_trees(len(scores))) == [1, 2, 7, 30, 143][len(scores) - 1]
    for root in (None, *range(len(scores))):
        heads = best_tree(scores, root)
        assert heads in projective_trees(len(scores)) and (root is None or heads[root] == -1)
        assert total(scores, heads) == total(scores, best_of_all(scores, root))


def test_a_sentences_impact_is_that_under_transformers(cli, tiny, spell):
    (folder, reference), words = tiny(), ["w5", "w6-w7", "w8", "w9"]
    result = run(ProbeConfig(kind="syntax", model=str(folder), sentence=" ".join(words), layer=1))
    expected = reference_impact(reference, *spell(words), layer=1)
    assert_near(result["impact"], expected)
    assert_has_pinned_keys("probe syntax --sentence", result)
    assert (result["words"], result["heads"]) == (words, [head + 1 for head in best_of_all(expected)])


def test_uas_and_both_chains_are_scored_from_the_gold_root(cli, tiny, treebank, spell, monkeypatch):
    monkeypatch.setattr("lmjax.probes.syntax._COPIES_PER_CHUNK", 20)
    (folder, reference), (path, trees), right = tiny(), treebank, 0
    for tree in trees:
        words, gold = [word for word, _, _ in tree], [head - 1 for _, head, _ in tree]
        right += np.equal(best_of_all(reference_impact(reference, *spell(words)), gold.index(-1)), gold).sum()
    _, (result,), _ = cli(f"probe syntax --model={folder} --data={path}")
    assert_has_pinned_keys("probe syntax", result)
    assert (result["examples"], result["words"], result["root"]) == (4, 14, "gold")
    # Beside the four roots, six words precede their heads. One first word and three last ones hang on the root.
    expected = [100 * count / 14 for count in (right, 4, 4 + 6, 4 + 1, 4 + 6 + 3)]
    keys = ("uas", "left_chain", "right_chain", "closed_left_chain", "closed_right_chain")
    assert [result[key] for key in keys] == pytest.approx(expected)

    _, (result,), err = cli(f"probe syntax --model={folder} --data={path} --max_words=4 --sample=2 --seed=3")
    assert result["sample"] == {"sentences": 2, "of": 4, "max_words": 4, "seed": 3} and "3 of 4 sentences" in err
    assert result["examples"] == 2 and result["words"] in (5, 8)
