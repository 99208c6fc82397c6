"""A static embedder's shortcut gives the ids that its `tokenizers` pipeline gives for whole texts."""

import numpy as np
import pytest
import tokenizers

from lmjax.tokenizers.static_tokenizer import NO_TOKEN, StaticTokenizer

PARTS = [*"abAé中.Σ\t\n\0\u0301\u00a0\u200b", " ", " ", " ", "ab", "[UNK]", "a" * 60]


@pytest.mark.parametrize(("added_token", "rare_part"), [("b.", "b"), ("a b", "b"), ("b.", NO_TOKEN)])
def test_flat_ids_are_those_of_the_whole_texts(added_token, rare_part):
    entries = ["[UNK]", "a", "b", "e", "ab", "##a", "##b", "中", ".", "σ"]
    model = tokenizers.models.WordPiece({entry: index for index, entry in enumerate(entries)}, unk_token="[UNK]")
    pipeline = tokenizers.Tokenizer(model)
    pipeline.normalizer = tokenizers.normalizers.BertNormalizer()
    pipeline.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    pipeline.add_special_tokens(["[UNK]"])
    pipeline.add_tokens([added_token])
    tokenizer = StaticTokenizer(pipeline, drops_unknown=True)
    rng = np.random.default_rng(0)
    texts = ["".join(PARTS[index] for index in rng.integers(len(PARTS), size=rng.integers(20))) for _ in range(500)]
    texts += [rare_part, ""]

    flat = tokenizer.encode_flat(texts)

    expected = [tokens.ids for tokens in pipeline.encode_batch(texts)]
    assert [ids.tolist() for ids in np.split(flat.ids, flat.starts[1:])] == expected
    assert flat.lengths.tolist() == list(map(len, expected))
