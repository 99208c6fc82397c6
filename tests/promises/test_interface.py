from pathlib import Path

import pytest

import lmjax
from tests.promises.interface import MEMBERS, assert_has_pinned_keys, offered, pinned

STORED = Path(__file__).parent / "v1"


def missing(wanted, found):
    return [
        (name, x)
        for name, entries in wanted.items()
        for x in [name, *entries]
        if x not in [*found, *found.get(name, [])]
    ]


def test_all_that_was_offered_still_is():
    assert missing(pinned()["offered"], offered()) == []


def test_a_loaded_model_has_the_offered_attributes():
    model, vectors = lmjax.load(STORED / "bert"), lmjax.load(STORED / "vectors").vectors()
    tokenizer = model.tokenizer
    assert isinstance(model.config, lmjax.TransformerConfig)
    assert model.module.vocab_size == tokenizer.vocab_size and vectors.matrix.shape == (len(vectors.words), 4)
    assert {getattr(tokenizer.specials, x) for x in ("pad", "unk", "cls", "sep", "mask")} == tokenizer.special_ids


def test_a_model_has_no_other_public_members():
    public = {name for name in dir(lmjax.load(STORED / "bert")) if not name.startswith("_")}
    assert public == {*MEMBERS[lmjax.Model].split(), "module", "config", "tokenizer", "weights", "dtype", "description"}


def test_nothing_is_offered_by_accident():
    assert missing(offered(), pinned()["offered"]) == [], "If it is meant: python -m tests.promises.interface"


@pytest.mark.parametrize(
    "line",
    [
        "prepare --config=fast_tiny --data.train={0}/corpus.txt",
        "embed --model={0}/vectors --input={0}/corpus.txt",
        "generate --model={0}/gpt --prompt=The --max_tokens=1",
    ],
)
def test_results_keep_their_keys(cli, line):
    """Those of the other commands and of each task are checked where these are tested."""
    status, (result,), _ = cli(line.format(STORED))
    assert status == 0
    assert_has_pinned_keys(line.split()[0], result)
