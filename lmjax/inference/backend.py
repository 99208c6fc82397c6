"""What a `Model` asks of the library that computes for it, which is JAX or ONNX Runtime."""

from typing import Protocol

from lmjax.common.arrays import Params
from lmjax.inference.embedding import Embedder
from lmjax.inference.predictor import Predictor
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.tasks.base.head_config import HeadConfig


class Backend(Protocol):
    """Holds a model's weights, and makes the predictors and the embedders that can run them."""

    weights: Params
    """What those predictors and embedders take as their weights."""

    @property
    def is_on_accelerator(self) -> bool:
        """Whether the model runs on GPUs or TPUs."""

    def predictor(self, head: HeadConfig) -> Predictor:
        """Returns a predictor for the model's head. `head` may differ from the saved one in its task or length."""

    def check_head(self, head: HeadConfig, source: str) -> None:
        """Raises a `UserError` that names `source`, unless the weights fit the head of a user's own task."""

    def embedder(self, config: EmbedderConfig | None) -> Embedder:
        """Returns an embedder with the config's pooling and layers. Without a config, it averages the tokens."""

    def embedder_fingerprint(self) -> str:
        """Returns a hash of the weights that a text's vector depends on."""

    def host_weights(self) -> Params:
        """Returns the weights in a form that can be pickled, and that `Model` takes."""
