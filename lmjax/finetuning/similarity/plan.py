"""Every default of training an embedder or a reranker, as a pure function that reads no file and no weights.

A setting that the user gives always wins. Work is estimated in FLOPs, from the encoder's size and the texts' lengths,
so that a small model gets more documents than a large one in the same time. The estimates do not depend on the
hardware, so no default run ends by the clock.
"""

import math
from dataclasses import dataclass, replace
from statistics import fmean

from lmjax.common.errors import require
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.plan import Plan, make_plan
from lmjax.finetuning.schedule import encoder_learning_rate
from lmjax.finetuning.similarity.data import DataKind
from lmjax.finetuning.similarity.made_queries import PHRASE_WORDS
from lmjax.finetuning.summaries import DataSummary, ModelSummary
from lmjax.inference.max_length import check_max_length
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.models.encoder_config import EncoderConfig
from lmjax.search.searcher import BM25
from lmjax.tasks.regress import Regress

COSINE_SCALE = 20.0
"""A cosine is multiplied by this before the softmax, as in sentence-transformers. It is a temperature of 0.05."""
PASSAGES_PER_CLUSTER = 8
QUERIES_PER_PASSAGE = 4
"""With `unpaired`, an example is a cluster of similar passages, and the queries that are made from each."""

_DEFAULT_LENGTH = 256
_MAX_INHERITED_LENGTH = 512  # Some models read thousands of tokens, which is slow to train on.
_MATRYOSHKA_SIZES = (256, 128, 64)
_STATIC_RATE = 1e-2
_UNPAIRED_TOKEN_RATE_SCALE = 20
_UNPAIRED_TRAINED_SHARE = 0.2
_CLUSTERS_PER_BATCH = 3
_TOKENS_PER_WORD = 1.4
_PASSAGE_WORDS = 90
_MAX_TOKENS_PER_PASSAGE_WORD = 2  # A passage may have half as many words again as was aimed at, and must still fit.
_MAX_BATCH_TOKENS = 8192
_MIN_STEPS_PER_EPOCH = 8
_MIN_STEPS = 100
_MAX_EPOCHS = 10
_MAX_VERSIONS = 4
_NO_EVALUATION = 10**9  # An evaluation embeds a whole collection, so by default there is none until the end.

_FLOPS_PER_MINUTE = 6e12  # Two cores of a laptop do about this many.
_MINING_MINUTES = 5
_EVALUATION_MINUTES = 1.25
_UNPAIRED_MINUTES = 10
_WHITENING_MINUTES = 2
_MAX_DOCUMENTS = 50_000
_MAX_EVALUATED_DOCUMENTS = 5000
_MAX_WHITENING_DOCUMENTS = 5000
_MICRO_BATCH_ACTIVATIONS = 2e7
"""The most tokens x layers x width that a device holds for a backward pass. That is about 4 GB in float32."""


@dataclass(frozen=True)
class SimilaritySummary:
    """What the plan needs to know of the training data."""

    kind: DataKind
    is_symmetric: bool
    num_examples: int
    num_positive_documents: int
    has_negatives: bool
    query_tokens: float
    document_tokens: float
    """The mean lengths of a query and of a document, before truncation. Documents alone have no queries, and so 0."""


@dataclass(frozen=True)
class SimilarityPlan:
    """The model that a run trains, and how it trains it."""

    config: FinetuneConfig
    """The user's config, with the batch size, budget, rate, negatives, retriever and dimensions filled in."""
    description: ModelDescription
    max_length: int
    """The most tokens that the encoder reads at once in training."""
    is_symmetric: bool
    starts_trained: bool
    """Whether the starting model is already an embedder, or for `rerank` a cross-encoder."""
    max_versions: int
    """The most epochs that draw their own negatives or made queries. Later epochs repeat those."""
    evaluation_size: int
    """The number of documents to embed, or of pairs to rerank, in one evaluation."""
    passage_words: int
    """With `unpaired`, documents are cut into passages of about this many words."""
    whitening_size: int
    """The number of documents to which an embedder's last layer is fitted after training. With 0 it gets none."""
    trained_share: float
    """The trained weights' share in their average with the starting ones."""
    must_average: bool
    """Whether only that average is evaluated and may be saved, and not the trained weights themselves."""
    head_plan: Plan | None = None
    """A reranker's head, which is that of a regression on pairs of texts."""


def make_similarity_plan(
    config: FinetuneConfig, model: ModelSummary, data: SimilaritySummary, num_devices: int = 1
) -> SimilarityPlan:
    """Decides the model, the negatives, the batches, the budget and the rate."""
    source = model.description
    head_plan = None
    if config.task == "rerank":
        head_plan = _plan_cross_encoder(config, model)
        config = replace(config, freeze=head_plan.config.freeze)
        description = ModelDescription(head_plan.encoder, source.vocab_size, head_plan.head)
        max_length = head_plan.head.max_length
        starts_trained = head_plan.head_reuse is not None
    else:
        max_length = _embedder_length(config, source)
        description = _embedder(config, source, max_length)
        starts_trained = _is_embedder(config, source)
        config = replace(config, dimensions=_dimensions(config, description, starts_trained))

    encoder = description.config
    document_tokens = min(data.document_tokens, max_length)
    documents_per_minute = _FLOPS_PER_MINUTE / (_forward_flops(encoder) * document_tokens)
    max_documents = math.ceil(_MINING_MINUTES * documents_per_minute)
    passage_words = min(_PASSAGE_WORDS, max_length // _MAX_TOKENS_PER_PASSAGE_WORD)
    whitening_size = 0
    if config.unpaired:
        data = _as_passages(data, passage_words)
        max_documents = _passages_in_budget(config, encoder, data, max_length)
    if config.unpaired and config.task == "embedding":
        whitening_size = min(math.ceil(_WHITENING_MINUTES * documents_per_minute), _MAX_WHITENING_DOCUMENTS)
        whitening_size = max(whitening_size, encoder.width)

    config = replace(config, max_documents=config.max_documents or min(max_documents, _MAX_DOCUMENTS))
    config = replace(config, retriever=_retriever(config, source))
    config = replace(config, hard_negatives=_hard_negatives(config, data))
    config = _with_training(
        config, encoder, data, _example_tokens(config, data, max_length), starts_trained, num_devices
    )
    config = replace(config, token_learning_rate=_token_learning_rate(config, encoder))
    return SimilarityPlan(
        config=config,
        description=description,
        max_length=max_length,
        is_symmetric=data.is_symmetric,
        starts_trained=starts_trained,
        max_versions=min(math.ceil(config.train.epochs or _MAX_VERSIONS), _MAX_VERSIONS),
        evaluation_size=min(math.ceil(_EVALUATION_MINUTES * documents_per_minute), _MAX_EVALUATED_DOCUMENTS),
        passage_words=passage_words,
        whitening_size=whitening_size,
        trained_share=_UNPAIRED_TRAINED_SHARE if config.unpaired else 0.5,
        # Made queries resemble those that are trained on, so they cannot show what a model forgets about real ones.
        must_average=starts_trained and config.unpaired and not config.eval_data,
        head_plan=head_plan,
    )


def _as_passages(data: SimilaritySummary, passage_words: int) -> SimilaritySummary:
    """Returns an estimate of the passages into which `unpaired` cuts the documents, and of the queries made of them."""
    passages_per_document = max(round(data.document_tokens / (passage_words * _TOKENS_PER_WORD)), 1)
    passage_tokens = data.document_tokens / passages_per_document
    return replace(
        data,
        num_examples=data.num_examples * passages_per_document,
        query_tokens=min(fmean(PHRASE_WORDS) * _TOKENS_PER_WORD, passage_tokens / 2),
        document_tokens=passage_tokens,
    )


def _passages_in_budget(
    config: FinetuneConfig, encoder: EncoderConfig, data: SimilaritySummary, max_length: int
) -> int:
    """Returns how many passages make an epoch that takes two cores `train.minutes`, or by default ten minutes."""
    minutes = config.train.minutes or _UNPAIRED_MINUTES
    # The backward pass costs twice the forward one.
    cluster_flops = 3 * _forward_flops(encoder) * _example_tokens(config, data, max_length)
    return PASSAGES_PER_CLUSTER * math.ceil(minutes * _FLOPS_PER_MINUTE / cluster_flops)


def clusters_for_teacher(plan: SimilarityPlan, teacher: EncoderConfig) -> int:
    """Returns how many clusters a cross-encoder scores in about five minutes, with one query for each passage."""
    pair_tokens = (plan.passage_words + fmean(PHRASE_WORDS)) * _TOKENS_PER_WORD
    cluster_flops = PASSAGES_PER_CLUSTER**2 * pair_tokens * _forward_flops(teacher)
    return math.ceil(_MINING_MINUTES * _FLOPS_PER_MINUTE / cluster_flops)


def _is_embedder(config: FinetuneConfig, source: ModelDescription) -> bool:
    return source.embedding is not None and source.embedding.is_supported and not config.scratch


def _embedder_length(config: FinetuneConfig, source: ModelDescription) -> int:
    """An embedder trains at its own length, up to 512 tokens, and any other encoder at 256."""
    limit = source.config.max_length
    if config.max_length is not None:
        check_max_length(config.max_length, limit)
        return config.max_length
    if source.embedding:
        return min(source.embedding.max_length or limit, limit, _MAX_INHERITED_LENGTH)
    return min(_DEFAULT_LENGTH, limit)


def _embedder(config: FinetuneConfig, source: ModelDescription, max_length: int) -> ModelDescription:
    """An embedder keeps its prompts, pooling and layers. Any other encoder pools by the mean. Both get the cosine."""
    encoder = source.config.without_decoder()
    if config.dropout is not None:
        encoder = encoder.with_dropout(config.dropout)
    elif config.unpaired:
        encoder = encoder.with_dropout(0.0)  # Each query is seen about once, so there is little to overfit.

    embedding = EmbedderConfig(max_length=max_length)
    if source.embedding and _is_embedder(config, source):
        embedding = source.embedding
        if embedding.max_length and max_length > embedding.max_length:
            embedding = replace(embedding, max_length=max_length)
    if config.pooling and config.pooling != embedding.pooling:
        choices = ("mean", "cls", "last", "max") if encoder.is_contextual else ("mean",)
        require(config.pooling in choices, f"`pooling` must be one of {', '.join(choices)} for this embedder.")
        require(
            not (encoder.causal and config.pooling == "cls"),
            "`pooling=cls` reads the first token, which in a causal model sees no other. Use last.",
        )
        embedding = replace(embedding, pooling=config.pooling, layers=(), truncate_dim=None)
    embedding = replace(embedding, normalize=True, similarity="cosine")
    description = ModelDescription(encoder, source.vocab_size, embedding=embedding)
    if config.scratch:
        return description
    return replace(description, trained_texts=source.trained_texts)


def _dimensions(config: FinetuneConfig, description: ModelDescription, starts_trained: bool) -> tuple[int, ...]:
    """Returns the sizes under the whole vector's at which the loss is also taken."""
    embedding = description.embedding
    assert embedding is not None
    width = embedding.truncate_dim or embedding.widths(description.config.width)[-1]
    sizes = config.dimensions
    if sizes is None and config.unpaired and starts_trained:
        sizes = ()  # Without labels, a good embedder is changed as little as can be.
    elif sizes is None:
        sizes = _MATRYOSHKA_SIZES
    else:
        require(all(0 < size <= width for size in sizes), f"`dimensions` must be from 1 to {width}, the model's width.")
    return tuple(sorted({size for size in sizes if size < width}, reverse=True))


def _plan_cross_encoder(config: FinetuneConfig, model: ModelSummary) -> Plan:
    """A cross-encoder keeps its head and its length. Any other model gets its family's usual head, at 256 tokens."""
    source = model.description
    is_cross_encoder = source.head is not None and source.head.activation is not None
    max_length = config.max_length
    if max_length is None and not is_cross_encoder:
        max_length = min(_DEFAULT_LENGTH, source.config.max_length)
    task = Regress("regress", text=config.text or "text", text_pair=config.text_pair or "text_pair")
    # An embedder's pooling and prompts are for single texts, and other libraries could not load them under this head.
    model = replace(model, description=replace(source, embedding=None))
    data = DataSummary(task, target_range="unit_interval")  # With that range, a head that ends in a sigmoid keeps it.
    plan = make_plan(replace(config, max_length=max_length, as_text=False), model, data)
    return replace(plan, head=replace(plan.head, activation=plan.head.activation or "identity"))


def _retriever(config: FinetuneConfig, source: ModelDescription) -> str:
    if config.retriever:
        return config.retriever
    if _is_embedder(config, source) and not config.unpaired:
        return config.model
    return BM25


def _hard_negatives(config: FinetuneConfig, data: SimilaritySummary) -> int:
    """An embedder mines one negative if the data has none and that is quick. A reranker has no other negatives."""
    if data.kind in ("scored_pairs", "unpaired"):
        require(not config.hard_negatives, f"`hard_negatives` has no meaning for {data.kind.replace('_', ' ')} data.")
        return 0
    if config.task == "rerank":
        require(
            config.hard_negatives != 0 or data.has_negatives,
            "A reranker has no in-batch negatives, and this data has no others. Leave out `hard_negatives=0`.",
        )
        return 3 if config.hard_negatives is None else config.hard_negatives
    if config.hard_negatives is not None:
        return config.hard_negatives
    assert config.max_documents is not None
    is_quick = data.num_positive_documents <= config.max_documents
    return int(is_quick and not (data.has_negatives or data.is_symmetric))


def _example_tokens(config: FinetuneConfig, data: SimilaritySummary, max_length: int) -> float:
    """Returns about how many tokens the encoder reads for one example."""
    num_queries = 1
    num_documents = 1 + data.has_negatives + (config.hard_negatives or 0)
    if data.kind == "unpaired":
        num_queries = PASSAGES_PER_CLUSTER * QUERIES_PER_PASSAGE
        num_documents = PASSAGES_PER_CLUSTER
    if config.task == "rerank":
        return num_queries * num_documents * min(data.query_tokens + data.document_tokens, max_length)
    return num_queries * min(data.query_tokens, max_length) + num_documents * min(data.document_tokens, max_length)


def _with_training(
    config: FinetuneConfig,
    encoder: EncoderConfig,
    data: SimilaritySummary,
    example_tokens: float,
    starts_trained: bool,
    num_devices: int,
) -> FinetuneConfig:
    """Fills in the batch size, the micro-batches, the budget, the learning rate and when to evaluate."""
    train = config.train
    num_examples = data.num_examples
    if data.kind == "unpaired":
        num_examples = math.ceil(min(num_examples, config.max_documents or num_examples) / PASSAGES_PER_CLUSTER)
    batch_size = train.batch_size or _batch_size(data, num_examples, example_tokens)
    steps_per_epoch = math.ceil(num_examples / batch_size)
    train = replace(train, batch_size=batch_size)

    if train.accumulation == 1:  # Gradient caching leaves the run the same, and bounds its memory.
        activations = batch_size * example_tokens * encoder.layers * encoder.width / num_devices
        train = replace(train, accumulation=max(math.ceil(activations / _MICRO_BATCH_ACTIVATIONS), 1))
    if not train.has_budget and data.kind == "unpaired":
        train = replace(train, epochs=1)
    elif not train.has_budget:
        train = replace(train, epochs=min(math.ceil(_MIN_STEPS / steps_per_epoch), _MAX_EPOCHS))
    eval_every = train.eval_every or (steps_per_epoch if train.patience else _NO_EVALUATION)
    learning_rate = train.learning_rate or _learning_rate(
        config, encoder, train.total_steps(steps_per_epoch), starts_trained
    )
    return replace(config, train=replace(train, eval_every=eval_every, learning_rate=learning_rate))


def _batch_size(data: SimilaritySummary, num_examples: int, example_tokens: float) -> int:
    """Short texts come 64 to a batch, for more negatives, and long ones fewer. `unpaired` counts clusters."""
    if data.kind == "unpaired":
        return max(min(_CLUSTERS_PER_BATCH, int(_MAX_BATCH_TOKENS / example_tokens)), 1)
    largest = min(_MAX_BATCH_TOKENS / example_tokens, num_examples / _MIN_STEPS_PER_EPOCH)
    return max((size for size in (32, 64) if size <= largest), default=16)


def _learning_rate(config: FinetuneConfig, encoder: EncoderConfig, num_steps: int, starts_trained: bool) -> float:
    """The rate is that of any fine-tuning, or half of it for a trained model that gets no labels."""
    if not encoder.is_contextual or config.freeze:
        return _STATIC_RATE
    scale = 0.5 if starts_trained and config.unpaired else 1.0
    return encoder_learning_rate(encoder, num_steps, scale, bool(config.lora))


def _token_learning_rate(config: FinetuneConfig, encoder: EncoderConfig) -> float | None:
    """An embedder without labels is to learn rare terms. Each comes up in few steps, and so must move far in those."""
    learns_terms = config.unpaired and config.task == "embedding" and encoder.is_contextual and not config.lora
    if config.token_learning_rate or not learns_terms:
        return config.token_learning_rate
    assert config.train.learning_rate is not None
    return round(_UNPAIRED_TOKEN_RATE_SCALE * config.train.learning_rate, 9)


def _forward_flops(encoder: EncoderConfig) -> float:
    """Returns about how many FLOPs a token takes. A transformer's block has 12 x width x width weights."""
    return 2 * max(12 * encoder.layers, 1) * encoder.width**2
