import numpy as np
import pytest

from lmjax.inference.quantization import quantize

quantization = pytest.importorskip("sentence_transformers.util.quantization")


def unit_vectors(width):
    vectors = np.random.default_rng(0).normal(size=(50, width)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.concatenate([vectors, np.zeros((1, width), np.float32)])


@pytest.mark.parametrize("kind", ["binary", "ubinary"])
@pytest.mark.parametrize("width", [16, 13])
def test_signs_are_packed_as_sentence_transformers_packs_them(kind, width):
    vectors = unit_vectors(width)
    np.testing.assert_array_equal(quantize(vectors, kind), quantization.quantize_embeddings(vectors, kind), strict=True)


def test_int8_is_sentence_transformers_with_the_ranges_that_put_zero_at_zero():
    vectors = unit_vectors(16)
    ranges = np.array([[-128.5], [126.5]]).repeat(16, axis=1) / 127
    expected = quantization.quantize_embeddings(vectors, "int8", ranges=ranges)
    np.testing.assert_array_equal(quantize(vectors, "int8"), expected, strict=True)
    assert quantize(np.array([[1.0, -1.0, 0.0]]), "int8").tolist() == [[127, -127, 0]]


def test_int8_vectors_that_were_quantised_apart_keep_their_cosines():
    vectors = unit_vectors(384)
    queries = np.concatenate([quantize(vector[None], "int8") for vector in vectors[:5]]).astype(int)
    documents = quantize(vectors, "int8").astype(int)
    np.testing.assert_allclose(queries @ documents.T / 127**2, vectors[:5] @ vectors.T, atol=0.015)
