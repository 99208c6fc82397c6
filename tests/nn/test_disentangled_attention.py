"""DeBERTa's table of distances. tests/interop/hf/families compares its whole attention with transformers'."""

import numpy as np
import pytest

from lmjax.nn.disentangled_attention import distance_table_rows

torch = pytest.importorskip("torch")
deberta = pytest.importorskip("transformers.models.deberta_v2.modeling_deberta_v2")


@pytest.mark.parametrize(("buckets", "max_distance"), [(256, 512), (256, 1024), (128, 512), (512, 512), (7, 20)])
def test_each_distance_has_transformers_bucket(buckets, max_distance):
    query_minus_key = torch.arange(1500, -1501, -1)
    expected = deberta.make_log_bucket_position(query_minus_key, buckets, max_distance).long() + buckets
    np.testing.assert_array_equal(distance_table_rows(1500, buckets, max_distance), expected.clamp(0, 2 * buckets - 1))
