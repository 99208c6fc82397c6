"""The transformer as a writer of text: causal like GPT, or with a decoder like T5."""

from dataclasses import replace

from jaxtyping import Float

from lmjax.common.arrays import AnyArray, Array, Inputs, Role
from lmjax.models.transformer import EncoderOutput, Part, Transformer
from lmjax.nn.dropout import fold_in
from lmjax.nn.layers import Dense
from lmjax.nn.matmul import matmul


class GenerativeLM(Part):
    vocab_size: int = 0
    room: int = 0
    """For generation, the positions that the cache has."""

    def setup(self) -> None:
        c = self.config
        self.encoder = Transformer(c, self.dtype, self.vocab_size, self.room * c.causal)
        if c.decoder_layers:
            shape = replace(c, layers=c.decoder_layers, decoder_layers=0, causal=True, token_types=0)
            self.decoder = Transformer(shape, self.dtype, room=self.room)
        if not c.tied:
            self.output = Dense(self.vocab_size, self.dtype, False, c.init_std, Role.TABLE)

    def __call__(self, written: Inputs, source: Inputs | None = None, keys: Array | None = None) -> Array:
        """The logits of the token after each of those written. A model with a decoder reads a source first."""
        return self.write(written, source and self.read(source, keys), keys)

    def read(self, source: Inputs, keys: Array | None = None) -> EncoderOutput:
        return EncoderOutput(self.encoder(source, keys)[-1], source.segments)

    def write(
        self, written: Inputs, memory: EncoderOutput | None, keys: Array | None = None, at: AnyArray | None = None
    ) -> Float[Array, "row token vocab"]:
        c, table = self.config, self.encoder.tokens()
        if c.decoder_layers:
            x = self.decoder(written, fold_in(keys, "decoder"), at, table, memory)[-1] * (
                c.width**-0.5 if c.tied else 1
            )
        else:
            x = self.encoder(written, keys, at)[-1]
        if not c.tied:
            return self.output(x)
        return matmul(x.reshape(-1, c.width), table, self.dtype, flipped=True).reshape(*x.shape[:2], -1)
