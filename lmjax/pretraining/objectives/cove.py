"""CoVe's objective: translation, by a transformer's decoder that attends to the LSTMs and is then thrown away."""

from typing import ClassVar

import flax.linen as nn
from jaxtyping import Float, UInt32

from lmjax.common.arrays import Array, Inputs, Params, Role
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.models.cove import Cove
from lmjax.models.cove_config import CoveConfig
from lmjax.models.language_model import tied_logits
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.transformer_layers import TransformerModule
from lmjax.nn.attention import EncoderOutput
from lmjax.nn.dropout import fold_in
from lmjax.nn.module import Module
from lmjax.pretraining.data_config import ParallelDataConfig
from lmjax.pretraining.objectives.objective_config import ObjectiveConfig
from lmjax.pretraining.objectives.translation import Translation
from lmjax.tokenizers.training import TokenizerConfig
from lmjax.tokenizers.word_tokenizer import VocabularyConfig

_HEAD_SIZE = 32
_MIN_TARGET_VOCAB_SIZE = 300  # Byte-level BPE starts from 256 bytes.


@settings
class CoveTranslationConfig(ObjectiveConfig):
    """The decoder by which CoVe's encoder learns to translate."""

    SECTION_TYPES: ClassVar[dict[str, type]] = {
        "data": ParallelDataConfig,
        "tokenizer": VocabularyConfig,
        "model": CoveConfig,
    }

    label_smoothing: float = 0.1
    """The share of each target that is spread over the vocabulary."""
    decoder_layers: int = 2
    """The decoder's blocks."""
    decoder_width: int = 128
    """The size of each token's vector in the decoder, a multiple of 32."""
    target_vocab_size: int = 4000
    """The most entries in the BPE vocabulary of the target language."""

    def __post_init__(self) -> None:
        require(0 <= self.label_smoothing < 1, "`objective.label_smoothing` must be from 0 to under 1.")
        require(self.decoder_layers > 0, "`objective.decoder_layers` must be positive.")
        require(
            self.decoder_width > 0 and self.decoder_width % _HEAD_SIZE == 0,
            f"`objective.decoder_width` must be a positive multiple of {_HEAD_SIZE}.",
        )
        require(
            self.target_vocab_size >= _MIN_TARGET_VOCAB_SIZE,
            f"`objective.target_vocab_size` must be at least {_MIN_TARGET_VOCAB_SIZE}.",
        )

    @property
    def target_tokenizer(self) -> TokenizerConfig:
        """How the target language is split into tokens."""
        return TokenizerConfig(kind="bpe", vocab_size=self.target_vocab_size, lowercase=False)

    def decoder_config(self, max_length: int) -> TransformerConfig:
        """Returns the shape of the decoder, for targets of up to `max_length` tokens."""
        return TransformerConfig(
            layers=self.decoder_layers,
            width=self.decoder_width,
            heads=self.decoder_width // _HEAD_SIZE,
            feed_forward=2 * self.decoder_width,
            max_length=max_length,
            positions="rotary",
            token_types=0,
            norm="pre",
            norm_epsilon=1e-5,
            causal=True,
            attention_dropout=0.0,
        )


class TargetDecoder(TransformerModule):
    """A transformer's decoder with a vocabulary of its own, which attends to the states of another kind of encoder."""

    vocab_size: int = 0

    @nn.compact
    def __call__(
        self, inputs: Inputs, encoder_output: EncoderOutput, dropout_keys: UInt32[Array, " row"] | None
    ) -> Float[Array, "row token vocab"]:
        states = self.norm("source_norm")(encoder_output.hidden_states)
        token_table = self.embedding_table("tokens", self.vocab_size, self.config.width)
        decoder = Transformer(self.config, self.dtype, execution=self.execution, name="decoder")
        layers = decoder(
            inputs, dropout_keys, token_table=token_table, encoder_output=encoder_output._replace(hidden_states=states)
        )
        return tied_logits(layers[-1], token_table, self.dtype, self.execution)


class CoveTranslator(Module):
    """CoVe's encoder under the decoder that trains it."""

    encoder: Cove
    translator: TargetDecoder

    def __call__(
        self, decoder_inputs: Inputs, encoder_inputs: Inputs, dropout_keys: UInt32[Array, " row"] | None = None
    ) -> Float[Array, "row token vocab"]:
        top_layer = self.encoder(encoder_inputs, dropout_keys)[-1]
        # The word vectors are left off, so that the decoder learns of the source only through the LSTMs.
        states = top_layer[..., : -self.encoder.config.word_width]
        encoder_output = EncoderOutput(states, encoder_inputs.segments)
        return self.translator(decoder_inputs, encoder_output, fold_in(dropout_keys, "decoder"))


class CoveTranslation(Translation):
    """Trains a `CoveTranslator`, and keeps its encoder."""

    _word_vectors: Array | None = None

    def fix_word_vectors(self, vectors: Array) -> None:
        """Starts the encoder from these word vectors, and trains all but them."""
        self._word_vectors = vectors
        self.roles["encoder"]["tokens"] = Role.FROZEN

    def init(self) -> Params:
        params = super().init()
        if self._word_vectors is not None:
            params["encoder"] = params["encoder"] | {"tokens": self._word_vectors}
        return params

    def final_weights(self, params: Params) -> Params:
        return {"encoder": params["encoder"]}
