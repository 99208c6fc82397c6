"""`TextEmbedder`, which is `Model.embed` as a scikit-learn transformer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from lmjax.common.errors import require
from lmjax.inference.embedding import TextPooling
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.sklearn.inputs import text_matrix


class TextEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns each text into a vector. `model` is a `Model` or its name, and the other parameters are `Model.embed`'s.

    Fitting only loads the model, as `model_`. It learns nothing from the texts.
    """

    def __init__(
        self,
        model: Model | str | Path,
        *,
        pooling: TextPooling | None = None,
        layer: int = -1,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
    ) -> None:
        self.model = model
        self.pooling = pooling
        self.layer = layer
        self.normalize = normalize
        self.prompt_name = prompt_name
        self.dimensions = dimensions

    def fit(self, X: Any, y: Any = None) -> Self:
        """Checks the texts and the parameters, and loads the model."""
        if not isinstance(X, Iterator):  # `fit_transform` has yet to read it.
            _texts(X)
        model = self.model if isinstance(self.model, Model) else load(self.model)
        self._n_features_out = self._embed(model, []).shape[1]
        self.model_ = model
        return self

    def transform(self, X: Any) -> Float[np.ndarray, "text width"]:
        """Returns a float32 vector for each text."""
        check_is_fitted(self)
        return self._embed(self.model_, _texts(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _embed(self, model: Model, texts: list[str]) -> np.ndarray:
        return model.embed(texts, self.pooling, self.layer, self.normalize, self.prompt_name, self.dimensions)


def _texts(data: Any) -> list[str]:
    texts = text_matrix(data)
    require(texts.shape[1] == 1, f"X has {texts.shape[1]} columns. Give each a TextEmbedder, in a ColumnTransformer.")
    return texts[:, 0].tolist()
