"""Pretraining a transformer, by any of its objectives."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lmjax.common.errors import require
from lmjax.data.batching.mixture import sampling_probabilities
from lmjax.data.corpus.random_text import numbered_tokenizer, random_stream
from lmjax.data.corpus.token_cache import cached_tokenizer
from lmjax.data.files import find_files
from lmjax.data.text_files import read_lines
from lmjax.inference.loading import find_tokenizer
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.io.cache import digest
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import count_parameters
from lmjax.pretraining.objectives.causal_lm import CausalLM, CausalLMConfig
from lmjax.pretraining.objectives.custom import CustomObjective, UserObjective, fingerprint_code
from lmjax.pretraining.objectives.masked_lm import MaskedLM, MaskedLMConfig
from lmjax.pretraining.objectives.replaced_token import ReplacedToken, ReplacedTokenConfig
from lmjax.pretraining.objectives.span_corruption import SpanCorruption, SpanCorruptionConfig
from lmjax.pretraining.objectives.transformer_objective import TokenizedCorpus
from lmjax.pretraining.sources import Sources, initial_model
from lmjax.pretraining.text_corpus import TextCorpus, mixed_sample
from lmjax.tokenizers.tokenizer import Template, Tokenizer
from lmjax.training.batch_layout import check_batch_size
from lmjax.training.precision import DTypeName, fastest_dtype

logger = logging.getLogger(__name__)

_ENCODER, _CAUSAL, _BOTH = "an encoder alone", "a causal model", "an encoder with a decoder"
_OBJECTIVES: dict[type, tuple[Any, str]] = {
    MaskedLMConfig: (MaskedLM, _ENCODER),
    ReplacedTokenConfig: (ReplacedToken, _ENCODER),
    CausalLMConfig: (CausalLM, _CAUSAL),
    SpanCorruptionConfig: (SpanCorruption, _BOTH),
    CustomObjective: (UserObjective, _ENCODER),
}


def pretrain(config: Any) -> dict[str, Any]:
    data, train = config.data, config.train
    check_batch_size(train)
    sources = Sources.of(config, TransformerConfig)
    start, shape, phrases = sources.start, _shape(config, sources.start), _read_phrases(config.objective)
    given = _given(config)
    contents = {"tokenizer.path": given.fingerprint if given else None}
    contents |= {"objective.phrases": digest(phrases)} if phrases else {}
    if isinstance(config.objective, CustomObjective):
        contents["objective"] = fingerprint_code(config.objective)
    with sources.open(config, **contents) as workdir:
        if result := workdir.result:
            return result
        texts = sources.train
        tokenizer = workdir.tokenizer or _tokenizer(config, start, partial(_learned, texts, config))
        require(tokenizer.sentinels or not shape.decoder_layers, f"`init={config.init}` has no sentinel tokens.")
        streams, held_out, report = sources.tokens(lambda _: tokenizer)
        for text, share in zip(
            texts, sampling_probabilities(list(map(len, streams)), data.temperature or 1), strict=True
        ):
            if len(texts) > 1:
                logger.info(f"{share:.1%} of the rows come from {text.name}.")

        mixing, runs = data.temperature or 1.0, _spellings(phrases, tokenizer)
        corpus = TokenizedCorpus(
            tokenizer, streams, held_out, data.length_at, train.batch, data.eval_rows, mixing, runs
        )
        description = ModelDescription(shape, start.description.vocab_size if start else tokenizer.vocab_size)
        encoder = Transformer(shape, config.dtype or fastest_dtype(), description.vocab_size)
        make, _ = _kind_of(config.objective)
        objective = make(config.objective, encoder, corpus, train.seed, start.weights if start else {})
        logger.info(
            f"Pretraining {count_parameters(objective.shapes):,} parameters on {sum(map(len, streams)):,} tokens in"
            f" {sum(len(x.documents) for x in streams):,} documents ({sum(map(len, held_out)):,} tokens held out),"
            f" in {encoder.dtype}."
        )
        params, result = workdir.train(objective, train, description, tokenizer)
        weights = {part: value for part, value in params.items() if part not in objective.training_only_parts}
        return workdir.finish(result | report, description, tokenizer, weights)


def tokenizers(config: Any) -> list[tuple[TextCorpus, Tokenizer]]:
    sources = Sources.of(config, TransformerConfig)
    _shape(config, sources.start)  # what the run would refuse is refused before the work
    tokenizer = _tokenizer(config, sources.start, partial(_learned, sources.train, config))
    return [(text, tokenizer) for text in sources.texts]


def rehearsal(config: Any, dtype: DTypeName, devices: int) -> Any:
    check_batch_size(config.train, devices)
    start = initial_model(config, TransformerConfig)
    shape = _shape(config, start)
    tokenizer = _tokenizer(config, start, partial(numbered_tokenizer, config.tokenizer.vocab_size))
    streams, size = [random_stream(tokenizer.vocab_size)], (start.description if start else tokenizer).vocab_size
    corpus = TokenizedCorpus(tokenizer, streams, streams, config.data.length_at, config.train.batch, 1)
    return _kind_of(config.objective)[0](config.objective, Transformer(shape, dtype, size), corpus, 0, {})


def _kind_of(objective: object) -> tuple[Any, str]:
    """What trains by it, and the kind of model that it trains."""
    return next(found for settings, found in _OBJECTIVES.items() if isinstance(objective, settings))


def _tokenizer(config: Any, start: Model | None, fresh: Callable[[], Tokenizer]) -> Tokenizer:
    return start.tokenizer if start else _fitted(_given(config) or fresh(), config.model)


def _given(config: Any) -> Tokenizer | None:
    return find_tokenizer(config.tokenizer.path, "`tokenizer.path`") if config.tokenizer.path else None


def _shape(config: Any, start: Model | None) -> TransformerConfig:
    shape = config.model
    require(not (start and config.tokenizer.path), "`init` brings its own tokenizer. Leave out `tokenizer.path`.")
    if start:
        assert isinstance(start.config, TransformerConfig)
        shape = replace(start.config, dropout=shape.dropout, attention_dropout=shape.attention_dropout)
        logger.info(f"The shape and the tokenizer are those of {config.init}.")
    kind = _BOTH if shape.decoder_layers else _CAUSAL if shape.causal else _ENCODER
    _, wanted = _kind_of(config.objective)
    require(
        kind == wanted,
        f"This config's objective trains {wanted}, and {f'`init={config.init}`' if start else 'its model'} is {kind}."
        " Use a preset of that family, such as bert_base, gpt_base or t5_base.",
    )
    for name in ("case_feature", "match_feature"):  # they would give other objectives' answers away
        require(
            isinstance(config.objective, MaskedLMConfig) or not getattr(shape, name),
            f"`model.{name}` is for a masked LM.",
        )
    for name in ("length", "final_length"):
        length = getattr(config.data, name) or 0
        limit = f"the {shape.max_length} tokens of {'`init`' if start else '`model.max_length`'}"
        require(length <= shape.max_length, f"`data.{name}={length}` exceeds {limit}. Lower it.")
    return shape


def _learned(texts: Sequence[TextCorpus], config: Any) -> Tokenizer:
    first = texts[0]
    size = config.tokenizer.sample_mb * 10**6
    if len(texts) == 1:
        return cached_tokenizer(partial(first.sample, size), first.key, config.tokenizer, first.cache)
    temperature = config.data.temperature
    key = digest([temperature, *(text.key for text in texts)])
    return cached_tokenizer(partial(mixed_sample, texts, temperature, size), key, config.tokenizer, first.cache)


def _fitted(tokenizer: Tokenizer, shape: TransformerConfig) -> Tokenizer:
    """With the special tokens that a model of this shape reads."""
    if shape.decoder_layers:
        return (tokenizer if tokenizer.sentinels else tokenizer.with_sentinels()).with_template(Template(0, 1, 1))
    if not shape.causal:
        specials = tokenizer.specials
        require(
            specials.cls != specials.sep, "`tokenizer.path` has no [CLS] and [MASK] tokens, which an encoder needs."
        )
    return tokenizer.with_template(Template(0, 1, 0) if shape.causal else Template()).with_case_feature(
        shape.case_feature
    )


def _read_phrases(objective: object) -> list[str]:
    if not isinstance(objective, MaskedLMConfig) or not objective.phrases:
        return []
    lines = (line for file in find_files(objective.phrases, "`objective.phrases`") for line in read_lines(file))
    phrases = [phrase for line in lines if (phrase := " ".join(line.split()))]
    require(phrases, f"`objective.phrases={objective.phrases}` is empty. Give one phrase on each line.")
    return phrases


def _spellings(phrases: Sequence[str], tokenizer: Tokenizer) -> list[list[int]]:
    """A tokenizer may spell a word otherwise after a space, or after punctuation."""
    return [
        tokens.ids[tokens.offsets[:, 1] > len(lead)].tolist()
        for lead in ("", " ", "(")
        for tokens in tokenizer.encode([lead + phrase for phrase in phrases])
    ]
