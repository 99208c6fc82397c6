"""scikit-learn estimators that classify and embed texts. They need the extra `sklearn`."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError("lmjax.sklearn needs scikit-learn. Install it with `pip install 'lmjax[sklearn]'`.") from error

from lmjax.sklearn.classifier import TextClassifier
from lmjax.sklearn.embedder import TextEmbedder

__all__ = ["TextClassifier", "TextEmbedder"]
