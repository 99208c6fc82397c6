"""Makes a tokenizer lower-case its input."""

from tokenizers import normalizers

from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.tokenizer import Tokenizer


def with_lowercasing(tokenizer: Tokenizer) -> Tokenizer:
    """Returns a copy that lower-cases a text before its other steps. Offsets still refer to the original text."""
    pipeline = tokenizer.as_pipeline()
    steps: list[normalizers.Normalizer] = [normalizers.Lowercase()]
    if pipeline.normalizer is not None:
        steps.append(pipeline.normalizer)
    pipeline.normalizer = normalizers.Sequence(steps)
    token_by_role = {key.removesuffix("_token"): token for key, token in tokenizer.special_tokens_map().items()}
    return PipelineTokenizer(pipeline, token_by_role).with_settings_of(tokenizer)
