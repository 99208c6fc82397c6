import random

import numpy as np
from scipy.linalg import fractional_matrix_power

import lmjax
from lmjax.finetuning.similarity.whitening import whiten
from tests.support import TOPICS, sentence

_RNG = random.Random(0)
SENTENCES = [[sentence(_RNG, topic) for _ in range(2)] for topic in [*TOPICS] * 15]
DOCUMENTS = [" ".join(sentences) for sentences in SENTENCES]


def test_the_fitted_layer_is_a_power_of_the_differences_moments_and_exports(embedder, tmp_path):
    import sentence_transformers

    start = sentence_transformers.SentenceTransformer(str(embedder), device="cpu")
    documents = start.encode(DOCUMENTS, normalize_embeddings=True)
    sentences = start.encode([text for pair in SENTENCES for text in pair], normalize_embeddings=True)
    differences = (sentences - documents.repeat(2, axis=0)).astype(np.float64)
    moments = differences.T @ differences
    expected = documents @ fractional_matrix_power(moments + 0.1 * np.trace(moments) / 16 * np.eye(16), -0.25)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)

    whitened = whiten(lmjax.load(embedder), DOCUMENTS)
    np.testing.assert_allclose(whitened.embed(DOCUMENTS), expected, atol=1e-4)

    whitened.save(tmp_path / "saved")
    lmjax.run(lmjax.ExportConfig(model=str(tmp_path / "saved"), output=str(tmp_path / "exported")))
    exported = sentence_transformers.SentenceTransformer(str(tmp_path / "exported"), device="cpu")
    np.testing.assert_allclose(exported.encode(DOCUMENTS), expected, atol=1e-4)


def test_too_few_documents_fit_no_layer(embedder):
    assert whiten(lmjax.load(embedder), DOCUMENTS[:20]) is None
