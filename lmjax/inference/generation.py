"""Generating text."""

import math
import re
from collections.abc import Sequence

import numpy as np

from lmjax.common import randomness
from lmjax.common.arrays import Array, Inputs, Params
from lmjax.common.errors import require
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import BatchRunner, TextChunk
from lmjax.models.generation import DecodingConfig, generate
from lmjax.models.language_model import GenerativeLM
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence

_NEEDLESS_SPACE = re.compile(r" (?=[.?!,]|n't|'m|'s|'ve|'re)")


def can_generate(config: object, weights: Params) -> bool:
    return isinstance(config, TransformerConfig) and config.is_generative and (config.tied or "output" in weights)


class TextGenerator:
    def __init__(self, encoder: Transformer, tokenizer: Tokenizer) -> None:
        self.writer, self.tokenizer = GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size), tokenizer
        self._runner = BatchRunner(self._generate, encoder.config.max_length, pack=False)

    def tokens(
        self, weights: Params, prompts: Sequence[TokenSequence], most: int, temperature: float, seed: int
    ) -> list[list[int]]:
        """Up to the end mark. What is drawn for a prompt depends on the seed and on its number."""
        config = self.writer.config
        tokenizer = self.tokenizer
        require(0 <= temperature < math.inf, f"`temperature` must be 0 or more, not {temperature}.")
        longest = max((len(prompt.ids) for prompt in prompts), default=0) * config.causal
        require(most > 0, f"`max_tokens` must be positive, not {most}.")
        require(
            longest + most <= config.max_length,
            f"`max_tokens={most}`{f' after a prompt of {longest} tokens' * config.causal} exceeds the model's"
            f" {config.max_length}. Lower it.",
        )
        how = DecodingConfig(
            tokenizer.decoder_start_id, tokenizer.specials.sep, most, temperature, settings=tokenizer.generation
        )

        def make_batch(packed: PackedBatch, chunk: TextChunk) -> tuple[Inputs, np.ndarray]:
            numbers = np.resize(packed.layout.indices, packed.shape.rows)
            return packed.inputs(), randomness.bits(seed, "generate", numbers).astype(np.uint32)

        found: dict[int, list[int]] = {}
        for packed, tokens in self._runner.run(weights, prompts, how, make_batch=make_batch):
            found |= {index: how.until_end(tokens[row].tolist()) for index, row, _, _ in packed.text_locations()}
        return [found[index] for index in range(len(prompts))]

    def text(self, prompt: TokenSequence, tokens: list[int]) -> str:
        """A causal model's begins with the space, if any, that parts it from the prompt."""
        before = prompt.ids.tolist() if self.writer.config.causal else []
        lead = self.tokenizer.decode(before)
        whole = self.tokenizer.decode(before + tokens)
        text = whole[len(lead) :] if whole.startswith(lead) else self.tokenizer.decode(tokens)
        if self.tokenizer.generation.clean_up_tokenization_spaces:
            text = _NEEDLESS_SPACE.sub("", text.replace(" ' ", "'"))
        return text

    def _generate(
        self, weights: Params, batch: tuple[Inputs, Array], execution: ExecutionConfig, how: DecodingConfig
    ) -> Array:
        return generate(with_execution(self.writer, execution), weights, batch[0], how, batch[1])[0]
