"""Making a tokenizer lower-case its input."""

from tokenizers import normalizers

from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.tokenizer import Tokenizer


def with_lowercasing(tokenizer: Tokenizer) -> Tokenizer:
    """Gives a copy that lower-cases a text before its other steps. Offsets still refer to the text as it was given."""
    pipeline = tokenizer.as_pipeline()
    steps: list[normalizers.Normalizer] = [normalizers.Lowercase()]
    if pipeline.normalizer is not None:
        steps.append(pipeline.normalizer)
    pipeline.normalizer = normalizers.Sequence(steps)
    names = {role.removesuffix("_token"): token for role, token in tokenizer.special_tokens_map().items()}
    return PipelineTokenizer(pipeline, names).with_settings_of(tokenizer)
