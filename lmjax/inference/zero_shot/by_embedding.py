"""Zero-shot classification with a sentence embedder: the label whose vector is nearest to the text's wins."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from lmjax.common.errors import require
from lmjax.inference.embedding import EmbeddingCounts
from lmjax.inference.model import Model, backend_of
from lmjax.inference.onnx_runner import GRAPH
from lmjax.inference.saved_model import EMBEDDING_PARTS
from lmjax.inference.zero_shot.candidates import fill_template
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.classify import Classify

logger = logging.getLogger(__name__)

Vectors = Float[np.ndarray, "text width"]

TEMPLATES = ("{}", "{}?", "a {}", "Topic: {}", "Is there {}?", "Can you tell me about {}?")
"""A label's vector is the mean over these, which depends less on one wording."""

_MAX_LENGTH = 512
_UNRELATED_TEXTS = (
    "The train leaves at noon.",
    "Whisk the eggs with sugar.",
    "My laptop will not start.",
    "She won the election.",
    "How do whales sleep?",
    "Interest rates rose again.",
    "What a beautiful song!",
    "The patient has a fever.",
)
_LOGIT_RANGE = 18.0
"""How far the logit of a text that equals a label lies above that of an unrelated text. It calibrates the scores."""

_ADAPTATION_ROUNDS = 3
_ASSIGNMENT_SHARPNESS = 1.6
"""The factor on the logits by which unlabelled texts are shared out among the labels."""
_TEXTS_WEIGHT = 1.5
"""The weight of the mean of a label's texts, beside 1 for its name."""
_MIN_TEXTS = 5
"""A label that attracts this many texts moves half as far as one that attracts very many."""

_MIN_INPUTS = 100
_MIN_INPUTS_PER_LABEL = 10
_MIN_OCCURRING_LABELS = 0.85
_MIN_FAIR_SHARE = 0.1
"""A label counts as occurring if it attracts this share of the texts that the average label does."""


class UnlabelledTexts(NamedTuple):
    """Texts like those that will be classified."""

    texts: Sequence[str]
    is_requested: bool
    """Whether the user named them for this use. Otherwise they are the input, which is used only where that helps."""


def embedding_classifier(
    model: Model, task: Classify, label_texts: Sequence[str], template: str | None, unlabelled: UnlabelledTexts | None
) -> Model:
    """Returns the embedder under a linear head, whose logits are a text's scaled cosines with the labels."""
    own_embedding = model.description.embedding
    assert own_embedding is not None
    text_embedding, label_embedding = _text_and_label_embeddings(own_embedding, model.config.max_length)
    templates: Sequence[str] = TEMPLATES
    if template:
        templates = [template]
    elif not model.config.is_contextual:  # A template's tokens would only dilute the mean of a label's.
        templates = ["{}"]

    wordings = [fill_template(each, text) for text in label_texts for each in templates]
    wording_vectors = _embed(model, label_embedding, wordings).reshape(len(label_texts), len(templates), -1)
    label_vectors = _normalize(wording_vectors.mean(axis=1))
    for label, vector in zip(task.labels, label_vectors, strict=True):
        require(vector.any(), f"The model knows no word of the label {label!r}. Describe it in `candidates`.")
    scale = _logit_scale(_embed(model, text_embedding, _UNRELATED_TEXTS))
    min_inputs = max(_MIN_INPUTS, _MIN_INPUTS_PER_LABEL * len(label_texts))
    if unlabelled and (unlabelled.is_requested or len(unlabelled.texts) >= min_inputs):
        text_vectors = _embed(model, text_embedding, unlabelled.texts)
        if unlabelled.is_requested or most_labels_occur(label_vectors, text_vectors):
            logger.info(f"Adapting the labels to {len(text_vectors):,} texts.")
            label_vectors = adapt_label_vectors(label_vectors, text_vectors, scale)

    # The head reads a text's unit vector times `head_scale`.
    kernel = label_vectors.T * scale / text_embedding.head_scale(model.config.width)
    head_weights = {"segment": {"kernel": kernel.astype(np.float32), "bias": np.zeros(len(label_texts), np.float32)}}
    all_weights = backend_of(model).weights
    weights = {part: all_weights[part] for part in ("encoder", *EMBEDDING_PARTS, GRAPH) if part in all_weights}
    assert text_embedding.max_length is not None
    head = HeadConfig(task, text_embedding.pooling, text_embedding.max_length, embedding=text_embedding)
    return Model(replace(model.description, head=head), model.tokenizer, weights | {"head": head_weights}, model.dtype)


def most_labels_occur(label_vectors: Vectors, text_vectors: Vectors) -> bool:
    """Returns whether nearly every label attracts some of the texts. Adapting would draw an absent one to another's."""
    counts = np.bincount((text_vectors @ label_vectors.T).argmax(axis=1), minlength=len(label_vectors))
    return bool(np.mean(counts >= _MIN_FAIR_SHARE * counts.mean()) >= _MIN_OCCURRING_LABELS)


def adapt_label_vectors(label_vectors: Vectors, text_vectors: Vectors, scale: float) -> Vectors:
    """Moves each label's vector towards the texts that it attracts, by soft k-means that is anchored at the names."""
    adapted = label_vectors
    for _ in range(_ADAPTATION_ROUNDS):
        shares = scipy.special.softmax(_ASSIGNMENT_SHARPNESS * scale * text_vectors @ adapted.T, axis=1)
        text_means = shares.T @ text_vectors / (shares.sum(axis=0)[:, None] + _MIN_TEXTS)
        adapted = _normalize(label_vectors + _TEXTS_WEIGHT * text_means)
    return adapted


def _text_and_label_embeddings(embedding: EmbedderConfig, model_limit: int) -> tuple[EmbedderConfig, EmbedderConfig]:
    """Returns how texts and how labels become unit vectors.

    Both get the model's default prompt. If it has none, a text is a query, and the labels are the documents.
    """
    max_length = min(embedding.max_length or model_limit, model_limit, _MAX_LENGTH)
    embedding = replace(embedding, normalize=True, truncate_dim=None, max_length=max_length)
    if embedding.default_prompt:
        return embedding, embedding
    text_embedding = embedding
    if any(prompt.name == embedding.query_prompt_name for prompt in embedding.prompts):
        text_embedding = replace(embedding, default_prompt_name=embedding.query_prompt_name)
    return text_embedding, replace(embedding, default_prompt_name=embedding.document_prompt_name)


def _logit_scale(unrelated_vectors: Vectors) -> float:
    """Returns the factor on the cosines. Unrelated texts have cosines near 0 in some models, and near 0.7 in others."""
    cosines = unrelated_vectors @ unrelated_vectors.T
    typical_cosine = cosines[np.triu_indices_from(cosines, k=1)].mean()
    return _LOGIT_RANGE / max(1 - float(typical_cosine), 0.01)


def _embed(model: Model, embedding: EmbedderConfig, texts: Sequence[str]) -> Vectors:
    embedder = backend_of(model).embedder(embedding)
    return np.concatenate(list(embedder.stream(backend_of(model).weights, texts, embedder.plan(), EmbeddingCounts())))


def _normalize(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
