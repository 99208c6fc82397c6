"""Fits a last linear layer that makes an embedder care less about how a sentence differs from its own document.

Such differences are matters of style and detail, such as whether a sentence gives a method or a number, and a query
differs from its answer in the same ways. Shrinking the directions in which they are large leaves more weight for the
subject. In speaker recognition this is called within-class covariance normalisation (Hatch et al. 2006).
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from lmjax.finetuning.similarity.made_queries import make_queries
from lmjax.inference.max_length import without_truncation_warnings
from lmjax.inference.model import Model
from lmjax.models.embedder_config import EmbeddingLayer
from lmjax.search.nearest import normalize

logger = logging.getLogger(__name__)

_SENTENCES_PER_DOCUMENT = 2
_MIN_SENTENCES_PER_DIMENSION = 4
_POWER = -0.25
"""Each direction is scaled by its variance to this power. Full whitening, at -0.5, searches worse."""
_ADDED_VARIANCE = 0.1
"""This share of the mean variance is added to each direction's, so that one which barely varies is not blown up."""


def whiten(model: Model, documents: Sequence[str]) -> Model | None:
    """Returns the embedder with the fitted layer on top, or None if the documents are too few to fit it."""
    embedding = model.description.embedding
    assert embedding is not None
    width = embedding.widths(model.config.width)[-1]
    random = np.random.default_rng(0)
    min_sentences = _MIN_SENTENCES_PER_DIMENSION * width
    # Few documents must each give more sentences, and some of them will have too few.
    sentences_per_document = max(_SENTENCES_PER_DOCUMENT, math.ceil(1.5 * min_sentences / len(documents)))
    sentences = []
    sources = []
    for number, document in enumerate(documents):
        for query in make_queries(document, sentences_per_document, random):
            sentences.append(query.text)
            sources.append(number)
    if len(sentences) < min_sentences:
        logger.info(f"Whitening is left out. It needs {min_sentences:,} sentences, and has {len(sentences):,}.")
        return None

    logger.info(f"Fitting a last layer to {len(documents):,} documents and {len(sentences):,} of their sentences.")
    with without_truncation_warnings():
        sentence_vectors = model.embed(sentences, prompt_name=embedding.query_prompt_name, dimensions=width)
        document_vectors = model.embed(documents, prompt_name=embedding.document_prompt_name, dimensions=width)
    differences = normalize(sentence_vectors) - normalize(document_vectors)[sources]
    if not differences.any():  # Word vectors may know none of the words.
        return None
    return _with_last_layer(model, _whitening_matrix(differences))


def _whitening_matrix(differences: Float[np.ndarray, "sentence width"]) -> Float[np.ndarray, "width width"]:
    """Returns the matrix that shrinks the differences' main directions, which is a partial ZCA whitening."""
    variances, directions = np.linalg.eigh(differences.T.astype(np.float64) @ differences)
    scales = (variances / variances.mean() + _ADDED_VARIANCE) ** _POWER
    return ((directions * scales) @ directions.T).astype(np.float32)


def _with_last_layer(model: Model, kernel: Float[np.ndarray, "width width"]) -> Model:
    """Returns the embedder with one more dense layer. It gives unit vectors, to be compared by their cosine."""
    embedding = model.description.embedding
    assert embedding is not None
    layer_weights = {**model.weights.get("embedding", {}), f"layer_{len(embedding.layers)}": {"kernel": kernel}}
    layers = (*embedding.layers, EmbeddingLayer("dense", width=len(kernel), bias=False))
    embedding = replace(embedding, layers=layers, normalize=True, similarity="cosine")
    description = replace(model.description, embedding=embedding)
    return Model(description, model.tokenizer, model.weights | {"embedding": layer_weights}, model.dtype)
