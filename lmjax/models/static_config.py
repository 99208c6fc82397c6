"""The shapes of word vectors and of a static embedder."""

from typing import ClassVar, Self

from lmjax.common.errors import require
from lmjax.config.settings import settings


@settings
class VectorsConfig:
    """The shape of word vectors."""

    width: int = 100
    """Size of each word's vector."""

    # Every encoder's config has these members, so that no caller needs to test which config it holds.
    layers: ClassVar[int] = 0
    max_length: ClassVar[int] = 4096
    dropout: ClassVar[float] = 0.0
    head_dropout_rate: ClassVar[float] = 0.0
    causal: ClassVar[bool] = False
    token_types: ClassVar[int] = 0
    family: ClassVar[None] = None
    noun: ClassVar[str] = "word vectors"
    is_contextual: ClassVar[bool] = False
    reads_words: ClassVar[bool] = True
    is_feature_extractor: ClassVar[bool] = False
    supports_lora: ClassVar[bool] = False
    uses_attention: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require(self.width > 0, f"The vectors' width must be positive, not {self.width}.")

    @property
    def word_width(self) -> int:
        """The size of the part of a token's vector that does not depend on its context, which is all of it."""
        return self.width

    def with_dropout(self, rate: float) -> Self:
        """Returns the config unchanged, since a look-up has no dropout."""
        return self

    def without_decoder(self) -> Self:
        """Returns the config unchanged, since there is no decoder."""
        return self


@settings
class StaticEmbedderConfig(VectorsConfig):
    """The shape of a static embedder, such as model2vec's: subword vectors whose mean is trained to embed a text."""

    drops_unknown: bool = False
    """Whether the tokenizer leaves out the unknown token, as model2vec does."""
    characters_per_token: int = 0
    """If it is set, `embed` reads at most this many characters for each token of its limit, as model2vec does."""

    max_length: ClassVar[int] = 65_536
    noun: ClassVar[str] = "a static embedder"
    reads_words: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.characters_per_token >= 0, f"`characters_per_token` cannot be {self.characters_per_token}.")
