"""The tokenizer of a static embedder, which adds no special tokens and may leave out unknown ones."""

import json
import statistics
from dataclasses import replace

import tokenizers

from lmjax.tokenizers.encoding import Encoding, TokenSequence
from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.special_tokens import SPECIAL_NAMES, Template

NO_TOKEN = "<|lmjax:no_token|>"
"""The vocabulary's last entry, whose vector is zeros. It pads rows, and stands for a text that has no tokens.

A static embedder's own vocabulary need not have a special token, and marking one would change how texts are split.
"""


class StaticTokenizer(PipelineTokenizer):
    """A tokenizer.json as its own library runs it. With `drops_unknown`, the model never reads the unknown token."""

    template = Template(opening=0, between=0, closing=0)

    def __init__(self, pipeline: tokenizers.Tokenizer, drops_unknown: bool) -> None:
        super().__init__(pipeline, dict.fromkeys(SPECIAL_NAMES, NO_TOKEN))
        self.dropped_id: int | None = None
        """The id of the token that is left out, if any is."""
        if drops_unknown:
            self.dropped_id = _unknown_id(pipeline, json.loads(self._json)["model"])

    def prepare_for_model(self, first: Encoding, second: Encoding | None, max_length: int) -> TokenSequence:
        """Truncates a text or a pair, and only then leaves out its unknown tokens, as model2vec does."""
        sequence = super().prepare_for_model(first, second, max_length)
        if self.dropped_id is None:
            return sequence
        is_known = sequence.ids != self.dropped_id
        if not is_known.any():
            return replace(TokenSequence.from_ids([self.specials.pad]), truncated=sequence.truncated)
        fields = {name: getattr(sequence, name)[is_known] for name in ("ids", "token_types", "offsets", "words")}
        return replace(sequence, **fields)

    def published_pipeline(self) -> tokenizers.Tokenizer:
        """Returns the pipeline as other libraries have it, without `NO_TOKEN`."""
        steps = json.loads(self._json)
        steps["added_tokens"] = [token for token in steps["added_tokens"] if token["content"] != NO_TOKEN]
        return tokenizers.Tokenizer.from_str(json.dumps(steps))

    def median_token_length(self) -> int:
        """Returns the median number of characters in the vocabulary's entries, rounded down."""
        return int(statistics.median(len(token) for token in self._pipeline.get_vocab() if token != NO_TOKEN))


def _unknown_id(pipeline: tokenizers.Tokenizer, model: dict) -> int | None:
    """Returns the unknown token's id. A unigram model states that, and other models state its name or have none."""
    if model.get("unk_token"):
        return pipeline.token_to_id(model["unk_token"])
    return model.get("unk_id")
