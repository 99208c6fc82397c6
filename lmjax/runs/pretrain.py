"""Pretraining: from a config and raw text to a saved encoder."""

import logging
from dataclasses import replace
from typing import Any

from lmjax.data.token_cache import cached_tokenizer
from lmjax.errors import require
from lmjax.models.transformer import Transformer, TransformerConfig
from lmjax.models.weights import count_parameters
from lmjax.objectives.language_model import LanguageModelConfig
from lmjax.objectives.masked_lm import Corpus, MaskedLM, MaskedLMConfig
from lmjax.pretrained.loading import find_tokenizer
from lmjax.pretrained.saved import Description
from lmjax.runs.corpus import held_out_size
from lmjax.runs.pretrain_config import PretrainConfig
from lmjax.runs.pretrain_elmo import pretrain_elmo
from lmjax.runs.pretrain_vectors import pretrain_vectors
from lmjax.runs.sources import Sources
from lmjax.training.devices import check_batch_size, fastest_dtype

logger = logging.getLogger(__name__)


def pretrain(config: PretrainConfig) -> dict[str, Any]:
    """Starts or resumes the run, and gives its result."""
    config.check()
    if isinstance(config.objective, LanguageModelConfig):
        return pretrain_elmo(config)
    return _masked_lm(config) if isinstance(config.objective, MaskedLMConfig) else pretrain_vectors(config)


def _masked_lm(config: Any) -> dict[str, Any]:
    data, train = config.data, config.train
    check_batch_size(train)
    require(not (config.init and config.tokenizer.path), "--init brings its own tokenizer. Leave out --tokenizer.path.")
    sources = Sources.of(config, TransformerConfig)
    (text, held_out_text, start), shape = sources, config.model
    if start:
        assert isinstance(start.config, TransformerConfig)
        shape = replace(start.config, dropout=shape.dropout, attention_dropout=shape.attention_dropout)
        logger.info(f"The shape and the tokenizer are those of {config.init}.")
    for name in ("length", "final_length"):
        length = getattr(data, name) or 0
        limit = f"the {shape.max_length} tokens of {'--init' if start else '--model.max_length'}"
        require(length <= shape.max_length, f"--data.{name}={length} exceeds {limit}. Lower it.")
    given = find_tokenizer(config.tokenizer.path, "--tokenizer.path") if config.tokenizer.path else None

    with sources.open(config, **{"tokenizer.path": given.fingerprint if given else None}) as workdir:
        if result := workdir.result:
            return result
        tokenizer = start.tokenizer if start else given or workdir.tokenizer
        tokenizer = tokenizer or cached_tokenizer(text.read, text.key, config.tokenizer, text.cache)
        stream = text.tokens(tokenizer)
        if held_out_text:
            held_out = held_out_text.tokens(tokenizer)
        else:
            stream, held_out = stream.split(len(stream) - held_out_size(len(stream)))

        description = Description(shape, start.description.vocab_size if start else tokenizer.vocab_size)
        corpus = Corpus(tokenizer, stream, held_out, data.length_at, train.batch, data.eval_rows)
        encoder = Transformer(shape, config.dtype or fastest_dtype(), description.vocab_size)
        objective = MaskedLM(config.objective, encoder, corpus, train.seed, start.weights if start else {})
        parameters = count_parameters(objective.shapes)
        logger.info(
            f"Pretraining {parameters:,} parameters on {len(stream):,} tokens in {len(stream.documents):,} documents"
            f" ({len(held_out):,} tokens held out), in {encoder.dtype}."
        )
        params, result = workdir.train(objective, train, description, tokenizer)
        weights = {part: value for part, value in params.items() if part not in objective.dropped_parts}
        return workdir.finish(result, description, tokenizer, weights)
