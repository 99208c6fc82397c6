from dataclasses import replace

import pytest

import lmjax
from lmjax.finetuning.similarity.plan import SimilaritySummary, make_similarity_plan
from lmjax.finetuning.summaries import ModelSummary
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.embedder_config import EmbedderConfig

ENCODER = ModelDescription(lmjax.TransformerConfig(layers=6, width=384, heads=12, max_length=512), 30522)
EMBEDDER = replace(ENCODER, embedding=EmbedderConfig("cls", max_length=300, similarity="dot"))
ABSTRACTS = SimilaritySummary("judgements", False, 800, 500, False, query_tokens=20, document_tokens=330)
SENTENCES = SimilaritySummary("entailment", True, 10_000, 10_000, True, query_tokens=30, document_tokens=14)


def plan(description, data, changes=None):
    config = lmjax.override(lmjax.FinetuneConfig(model="start", task="embedding"), changes or {})
    return make_similarity_plan(config, ModelSummary(description, frozenset(["encoder"])), data)


def test_an_embedder_keeps_its_pooling_and_mines_for_itself_and_another_encoder_has_bm25():
    tuned = plan(EMBEDDER, ABSTRACTS)
    assert tuned.description.embedding == EmbedderConfig("cls", normalize=True, max_length=300, similarity="cosine")
    assert (tuned.config.retriever, tuned.config.hard_negatives) == ("start", 1)
    fresh = plan(ENCODER, ABSTRACTS)
    assert fresh.description.embedding == EmbedderConfig("mean", normalize=True, max_length=256, similarity="cosine")
    assert fresh.config.retriever == "bm25"
    assert plan(ENCODER, SENTENCES).config.hard_negatives == 0


def test_a_large_batch_is_split_into_micro_batches_of_a_bounded_size():
    sizes = [1024, 8192]
    splits = [plan(EMBEDDER, ABSTRACTS, {"train.batch_size": size}).config.train.accumulation for size in sizes]
    assert sizes[0] / splits[0] == pytest.approx(sizes[1] / splits[1], rel=0.05)
    assert sizes[0] / splits[0] < 32


@pytest.mark.parametrize("task", ["embedding", "rerank"])
@pytest.mark.parametrize("num_documents", [5000, 10**7])
def test_training_on_documents_alone_is_one_pass_over_as_many_passages_as_fit_its_minutes(task, num_documents):
    documents = replace(ABSTRACTS, kind="unpaired", num_examples=num_documents)
    config = plan(EMBEDDER, documents, {"unpaired": True, "task": task}).config
    assert config.train.epochs == 1
    assert config.max_documents < 10_000
    longer = plan(EMBEDDER, documents, {"unpaired": True, "task": task, "train.minutes": 30}).config
    assert longer.max_documents == pytest.approx(3 * config.max_documents, abs=24)


def test_a_wide_model_gets_documents_enough_to_whiten_and_a_short_one_gets_passages_that_it_reads_whole():
    base = ModelDescription(lmjax.TransformerConfig(layers=12, width=768, heads=12, max_length=512), 30522)
    documents = replace(ABSTRACTS, kind="unpaired", num_examples=5000)
    assert plan(base, documents, {"unpaired": True}).whitening_size >= 768
    assert plan(base, documents, {"unpaired": True, "max_length": 64}).passage_words <= 32
