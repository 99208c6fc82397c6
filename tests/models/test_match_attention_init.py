import numpy as np
import pytest

import lmjax
from lmjax.common.arrays import Inputs
from lmjax.nn.attention import ATTENTION_WEIGHTS
from tests.support import numbered_tokenizer


@pytest.mark.parametrize("positions", ["disentangled", "relative"])
def test_a_token_attends_to_its_copy_in_the_other_text_and_otherwise_to_itself(tmp_path, positions):
    config = lmjax.TransformerConfig(
        layers=1, width=192, heads=3, feed_forward=8, positions=positions, distance_projections=True, match_start=True
    )
    model = lmjax.new_model(config, numbered_tokenizer(tmp_path, 20))
    ids = np.array([[5, 6, 7, 8, 9, 7, 10, 5]])
    token_types = np.array([[0, 0, 0, 0, 1, 1, 1, 1]])
    inputs = Inputs(ids=ids, segments=np.ones_like(ids), positions=np.arange(8)[None], token_types=token_types)
    _, collections = model.module.apply({"params": model.params}, inputs, mutable=ATTENTION_WEIGHTS)
    (weights,) = collections[ATTENTION_WEIGHTS]["layer_0"]["self_attention"]["weights"]
    assert weights[0, -1].argmax(-1).tolist() == [7, 1, 5, 3, 4, 2, 6, 0]


@pytest.mark.parametrize(
    "changes", [{"positions": "learned"}, {"positions": "rotary"}, {"positions": "relative", "token_types": 0}]
)
def test_unsupported_configs_are_refused(changes):
    with pytest.raises(lmjax.UserError, match="match_start"):
        lmjax.TransformerConfig(match_start=True, **changes)
