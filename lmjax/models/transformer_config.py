"""The transformer's settings. BERT, ALBERT, GPT-2, T5 and the rest share one implementation, and differ in these."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

from lmjax.common.errors import require
from lmjax.config.settings import settings

Activation = Literal["gelu", "gelu_tanh", "relu", "silu"]
Positions = Literal[
    "learned", "sinusoidal", "rotary", "relative", "disentangled", "learned_and_relative", "learned_and_disentangled"
]

_POSITIVE_FIELDS = (
    "layers",
    "width",
    "heads",
    "head_size",
    "key_value_heads",
    "feed_forward",
    "max_length",
    "embedding_width",
    "global_every",
    "rotary_base",
    "local_rotary_base",
    "init_std",
)


@settings
class TransformerConfig:
    """A transformer's shape. The defaults are BERT-base's."""

    layers: int = 12
    """Number of transformer blocks."""
    width: int = 768
    """Size of each token's vector."""
    heads: int = 12
    """Number of attention heads."""
    head_size: int | None = None
    """Size of each head; by default the width over the heads."""
    feed_forward: int = 3072
    """Hidden size of the feed-forward layers."""
    max_length: int = 512
    """Most tokens in one text."""
    positions: Positions = "learned"
    """How the model knows word order. `relative` is T5's attention bias, and `disentangled` is DeBERTa's attention."""
    rotary_base: float = 10_000.0
    """Longest wavelength of rotary positions, over 2 pi."""
    relative_buckets: int = 32
    """Number of distance buckets for relative positions. Disentangled ones have as many on each side; 0 for none."""
    relative_distance: int = 128
    """The distance from which all tokens share the last bucket."""
    token_types: int = 2
    """Embeddings that tell the texts of a pair apart; 0 for none."""
    case_feature: bool = False
    """Add an embedding of each token's capitals, so that a lower-case vocabulary loses nothing of names."""
    match_feature: bool = False
    """Add an embedding of whether the other text of a pair has the token too."""
    norm: Literal["post", "pre"] = "post"
    """Normalise after each residual sum, or before each branch and once at the end."""
    rms_norm: bool = False
    """Use RMS norm in place of layer norm."""
    embedding_norm: bool = True
    """Normalise the embeddings."""
    norm_epsilon: float = 1e-12
    """Added to the variance in each norm."""
    activation: Activation = "gelu"
    """`gelu` is the exact form, with erf."""
    gated: bool = False
    """Multiply the activation by a second projection (GeGLU, with `gelu`)."""
    bias: bool = True
    """Give projections and norms a bias."""
    embedding_width: int | None = None
    """Size of the embeddings, if they are projected to the width."""
    shared: bool = False
    """Use one block's weights in every layer."""
    tied: bool = True
    """Predict tokens through their embeddings, and not through a table of its own."""
    causal: bool = False
    """Let each token see only those before it."""
    decoder_layers: int = 0
    """Blocks of a decoder that writes text, and attends to the encoder."""
    local_window: int = 0
    """Tokens that each one sees to either side, except in the global layers; 0 for no limit."""
    global_every: int = 3
    """With a local window, one layer in this many, from the first on, attends globally."""
    local_rotary_base: float = 10_000.0
    """The rotary base of the layers with a local window."""
    dropout: float = 0.1
    """Dropout on the embeddings and on each branch's output."""
    attention_dropout: float = 0.1
    """Dropout on attention weights."""
    embedding_dropout: float | None = None
    """Dropout on the embeddings, where it differs from `dropout`."""
    head_dropout: float | None = None
    """Dropout on what a task's head reads, where it differs from `dropout`."""
    init_std: float = 0.02
    """Standard deviation of fresh weights."""
    local_start: bool = False
    """Initialise learned positions as sinusoids, with the first layer's heads attending to neighbouring tokens."""
    vector_start: float = 0.0
    """Initialise the token embeddings with co-occurrence vectors from the corpus, scaled to this length."""
    family: str | None = None
    """The model_type in transformers, such as bert, whose task heads and names to use; by default the first to fit."""
    head_activation: Activation | None = None
    """The activation in the masked-LM head and in ModernBERT's other heads, where it differs from `activation`."""
    key_value_heads: int | None = None
    """Number of heads of keys and values, if groups of query heads share them."""
    query_key_norm: bool = False
    """Normalise each head's queries and keys."""
    distance_norm: bool = True
    """With disentangled positions, normalise the embeddings of distances."""
    distance_projections: bool = False
    """With disentangled positions, project distances by layers of their own, and not by the queries' and the keys'."""
    convolution_size: int = 0
    """Tokens in a convolution of the embeddings that is added to the first block's output; 0 for none."""
    scaled_embeddings: bool = False
    """Multiply the token embeddings by the square root of their width, and leave sinusoids unscaled."""
    match_start: bool = False
    """Initialise one of the first layer's heads to look for each token in the other text of a pair."""

    # Every encoder's config has these members, so that no caller needs to test which config it holds.
    noun: ClassVar[str] = "a transformer"
    is_contextual: ClassVar[bool] = True
    reads_words: ClassVar[bool] = False
    is_feature_extractor: ClassVar[bool] = False
    word_width: ClassVar[int] = 0
    supports_lora: ClassVar[bool] = True
    uses_attention: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in _POSITIVE_FIELDS:
            value = getattr(self, name)
            require(value is None or value > 0, f"`model.{name}` must be positive, not {value}.")
        for name in ("dropout", "attention_dropout", "embedding_dropout", "head_dropout"):
            rate = getattr(self, name)
            require(rate is None or 0 <= rate < 1, f"`model.{name}` must be from 0 to under 1.")
        for name in ("token_types", "decoder_layers", "local_window", "vector_start", "convolution_size"):
            require(getattr(self, name) >= 0, f"`model.{name}` must be 0 or more.")
        require(self.positions == "learned" or not self.local_start, "`model.local_start` needs learned positions.")
        if self.match_start:
            self._check_match_start()
        require(not (self.causal and self.decoder_layers), "`model.causal` is for a model without a decoder.")
        require(
            not (self.is_generative and self.tied and self.embedding_width),
            "With `model.embedding_width`, a model that writes text needs `model.tied=false`.",
        )
        if self.is_disentangled:
            self._check_disentangled()
        else:
            require(
                4 <= self.relative_buckets < 2 * self.relative_distance,
                "`model.relative_buckets` must be 4 or more, and under twice `model.relative_distance`.",
            )
        if self.key_value_heads:
            require(self.heads % self.key_value_heads == 0, "`model.key_value_heads` must divide `model.heads`.")
            require(not self.local_start, "`model.local_start` needs a key for each head: no `model.key_value_heads`.")
        if self.convolution_size:
            require(self.convolution_size % 2, "`model.convolution_size` must be odd.")
            require(
                not (self.shared or self.is_generative),
                "`model.convolution_size` is for an encoder that writes no text, and whose blocks are not shared.",
            )
        require(
            self.head_size or self.width % self.heads == 0,
            f"`model.heads={self.heads}` does not divide `model.width={self.width}`. Change one of them.",
        )
        if self.positions in ("rotary", "sinusoidal"):  # Both fill a vector with pairs of a sine and a cosine.
            size = self.head_dim if self.positions == "rotary" else self.embedding_dim
            require(size % 2 == 0, f"{self.positions} positions need an even size, not {size}. Change `model.width`.")

    def _check_match_start(self) -> None:
        require(
            self.token_types >= 2 and self.embedding_norm and not self.is_generative,
            "`model.match_start` needs an encoder with `model.embedding_norm`, and 2 or more `model.token_types`.",
        )
        require(
            self.positions in ("relative", "disentangled") and self.head_dim > 1,
            "`model.match_start` needs relative or disentangled positions, and heads of size 2 or more.",
        )
        for name in ("embedding_width", "key_value_heads", "query_key_norm"):
            require(not getattr(self, name), f"`model.match_start` does not go with `model.{name}`.")

    def _check_disentangled(self) -> None:
        require(self.relative_distance > 0, "`model.relative_distance` must be positive.")
        require(
            self.relative_buckets == 0 or 4 <= self.relative_buckets < 2 * (self.relative_distance - 1),
            "`model.relative_buckets` must be 0, or from 4 to twice `model.relative_distance` minus 3.",
        )
        require(
            not (self.is_generative or self.key_value_heads or self.query_key_norm),
            "Disentangled positions are for an encoder that writes no text, without `model.key_value_heads` or"
            " `model.query_key_norm`.",
        )

    @property
    def head_dim(self) -> int:
        """The size of each attention head."""
        return self.head_size or self.width // self.heads

    @property
    def attention_dim(self) -> int:
        """The size of all attention heads together."""
        return self.heads * self.head_dim

    @property
    def num_key_value_heads(self) -> int:
        """The number of heads that self-attention's keys and values have."""
        return self.key_value_heads or self.heads

    @property
    def embedding_dim(self) -> int:
        """The size of the token embeddings."""
        return self.embedding_width or self.width

    @property
    def has_learned_positions(self) -> bool:
        """Whether each position has a learned embedding, so that `max_length` is the size of a table."""
        return self.positions in ("learned", "learned_and_relative", "learned_and_disentangled")

    @property
    def has_relative_bias(self) -> bool:
        """Whether attention has a learned bias for each head and each distance between two tokens."""
        return self.positions in ("relative", "learned_and_relative")

    @property
    def is_disentangled(self) -> bool:
        """Whether queries and keys also meet an embedding of the distance between them, as in DeBERTa."""
        return self.positions in ("disentangled", "learned_and_disentangled")

    @property
    def embedding_dropout_rate(self) -> float:
        """The dropout on the embeddings."""
        return self.dropout if self.embedding_dropout is None else self.embedding_dropout

    @property
    def head_dropout_rate(self) -> float:
        """The dropout on what a task's head reads."""
        return self.dropout if self.head_dropout is None else self.head_dropout

    @property
    def is_generative(self) -> bool:
        """Whether it can generate text."""
        return self.causal or self.decoder_layers > 0

    def with_dropout(self, rate: float) -> Self:
        """Returns the config with one dropout rate in place of all its own."""
        return replace(self, dropout=rate, attention_dropout=rate, embedding_dropout=None, head_dropout=None)

    def without_decoder(self) -> Self:
        """Returns the config of the encoder alone."""
        return replace(self, decoder_layers=0)

    def is_local(self, layer: int) -> bool:
        """Whether this layer's attention has a sliding window."""
        return self.local_window > 0 and layer % self.global_every > 0

    def window_of(self, layer: int) -> int:
        """Returns how many tokens to either side this layer's attention sees, or 0 for all."""
        return self.local_window if self.is_local(layer) else 0

    def rotary_base_of(self, layer: int) -> float:
        """Returns the base of this layer's rotary positions."""
        return self.local_rotary_base if self.is_local(layer) else self.rotary_base
