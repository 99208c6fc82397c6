"""Pretraining word vectors: word2vec and GloVe on the trainer, and the spectral method without it."""

import logging
import time
from dataclasses import fields, replace
from typing import Any

import jax

from lmjax.common.errors import require
from lmjax.data.corpus.random_text import assumed_vocab_size, random_stream
from lmjax.data.corpus.token_cache import cached_tokenizer
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.io.cache import cache_folder, digest
from lmjax.models.static_encoder import VectorsConfig
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.objectives import glove, word2vec
from lmjax.pretraining.objectives.glove import Glove
from lmjax.pretraining.objectives.spectral import spectral_vectors
from lmjax.pretraining.objectives.vector_configs import GloveConfig, SpectralConfig, Word2VecConfig
from lmjax.pretraining.objectives.word2vec import FlaxWord2Vec, KernelWord2Vec
from lmjax.pretraining.sources import Sources, Tokens, initial_model
from lmjax.pretraining.text_corpus import TextCorpus
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.training import hosts
from lmjax.training.config import OPTIMIZER_FIELDS, TrainConfig
from lmjax.training.precision import DTypeName
from lmjax.word_vectors.word_corpus import WordCorpus

logger = logging.getLogger(__name__)


def pretrain(config: PretrainConfig) -> dict[str, Any]:
    _refuse_unused(config)
    method, train = config.objective, config.train
    if isinstance(method, Word2VecConfig) and method.backend is None:
        alone = jax.default_backend() == "cpu" and not hosts.is_multi_host() and not train.fsdp
        method = replace(method, backend="kernel" if alone else "flax")
    if getattr(method, "backend", None) != "flax":
        hosts.require_single_host("A CPU kernel or an SVD")
        require(not train.fsdp, "`train.fsdp` has no meaning for a CPU kernel or an SVD. Leave it out.")
    sources = Sources.of(config, VectorsConfig, paragraphs=True)
    start = sources.start
    if start:
        logger.info(f"The width and the vocabulary are those of {config.init}.")
    with sources.open(replace(config, objective=method)) as workdir:
        if result := workdir.result:
            return result
        tokenizer = workdir.tokenizer or _tokenizer(config, sources)
        tokens = sources.tokens(lambda _: tokenizer)
        description = ModelDescription(start.config if start else config.model, tokenizer.vocab_size)
        corpus = _corpus(method, sources, tokens, tokenizer)
        width = description.config.width
        words = int(corpus.counts.sum())
        logger.info(f"Learning {tokenizer.vocab_size - FIRST_WORD_ID:,} vectors of width {width} from {words:,} words.")

        result = {"step": 0, "resumed_from": 0, "train_loss": None, "eval_loss": None}
        if isinstance(method, SpectralConfig):
            workdir.claim()
            clock, weights = time.perf_counter(), spectral_vectors(method, corpus, width, train.seed, train.threads)
            result["tokens_per_second"] = round(words / (time.perf_counter() - clock), 1)
        else:
            objective = _objective(method, corpus, width, train, start)
            params, trained = workdir.train(objective, train, description, tokenizer)
            weights, result = objective.final_weights(params), result | trained
        return workdir.finish(result | tokens.report, description, tokenizer, weights)


def tokenizers(config: PretrainConfig) -> list[tuple[TextCorpus, Tokenizer]]:
    sources = Sources.of(config, VectorsConfig, paragraphs=True)
    tokenizer = _tokenizer(config, sources)
    return [(text, tokenizer) for text in sources.texts]


def rehearsal(config: Any, dtype: DTypeName, devices: int) -> FlaxWord2Vec:
    _refuse_unused(config)
    on_devices = isinstance(config.objective, Word2VecConfig) and config.objective.backend != "kernel"
    require(on_devices, "This config runs on a CPU alone, so there is no step to compile for devices.")
    start = initial_model(config, VectorsConfig)
    size = start.description.vocab_size if start else assumed_vocab_size(config.tokenizer)
    corpus = WordCorpus(random_stream(size), None, size, "", cache_folder())
    return FlaxWord2Vec(config.objective, corpus, (start.config if start else config.model).width, config.train)


def _tokenizer(config: Any, sources: Sources) -> Tokenizer:
    if sources.start:
        return sources.start.tokenizer
    (text,) = sources.train
    return cached_tokenizer(text.read, text.key, config.tokenizer, text.cache)


def _objective(method: Any, corpus: WordCorpus, width: int, train: TrainConfig, start: Model | None) -> Any:
    if isinstance(method, GloveConfig):
        return Glove(method, corpus, width, train)
    kind = KernelWord2Vec if method.backend == "kernel" else FlaxWord2Vec
    return kind(method, corpus, width, train, start.weights if start else None)


def _corpus(method: Any, sources: Sources, tokens: Tokens, tokenizer: Tokenizer) -> WordCorpus:
    (text,) = sources.train
    held_out = tokens.held_out[0] if tokens.held_out else None
    if held_out and not sources.uses_v1_rules:  # The objectives score only so many tokens, from the start.
        held_out = held_out.sample(glove.EVAL_TOKENS if isinstance(method, GloveConfig) else word2vec.EVAL_TOKENS)
    key = digest([text.key, tokenizer.fingerprint])
    corpus = WordCorpus(tokens.train[0], held_out, tokenizer.vocab_size, key, text.cache.local)
    rule = "that occur `tokenizer.min_count` times. Lower that, or give more text"
    if sources.start:
        rule = "that `init` knows"
    require((corpus.counts > 0).sum() > 1, f"{text.name} has fewer than two words {rule}.")
    if held_out:
        require(held_out.ids.max() >= FIRST_WORD_ID, f"{sources.eval[0].name} has no word of the vocabulary.")
    return corpus


def _refuse_unused(config: PretrainConfig) -> None:
    """A setting that would change nothing is a mistake."""
    spectral, plain = isinstance(config.objective, SpectralConfig), TrainConfig()
    unused = (
        [field.name for field in fields(plain) if field.name not in ("seed", "threads")]
        if spectral
        else OPTIMIZER_FIELDS
    )
    for name in unused:
        value = getattr(config.train, name)
        is_off = value is False or value == getattr(plain, name)
        require(is_off, f"`train.{name}` has no meaning for these word vectors. Leave it out.")
    require(not getattr(config.tokenizer, "treebank", False), "`tokenizer.treebank` is for ELMo. Leave it out.")
    require(config.dtype != "bfloat16", "Word vectors are trained in float32. Leave out `dtype`.")
    require(not (spectral and config.data.eval), "The spectral method has no loss to hold out. Leave out `data.eval`.")
    require(config.data.eval or not config.train.patience, "`train.patience` needs `data.eval`.")
    require(
        not config.init or isinstance(config.objective, Word2VecConfig), "Of word vectors, only word2vec takes `init`."
    )
