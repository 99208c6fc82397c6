"""Tiny models in place of the hub models and the workdirs that the manual names.

A hub model's stand-in is a local folder of the same name, which lmjax reads in preference to the hub.
Its weights are random.
"""

import json
import shutil
import string
from functools import partial

import lmjax
from tests.docs.stand_in_data import DATA, TOPIC_WORDS, write_glove, write_lines
from tests.docs.tiny import shrink_config
from tests.support import ROOT

_CHARACTERS = string.ascii_lowercase + string.digits + ".,?'"
_VOCABULARY = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "met", "and", *TOPIC_WORDS],
    *_CHARACTERS,
    *(f"##{character}" for character in _CHARACTERS),
]


def write_bert(architecture, path, labels=("LABEL_0", "LABEL_1")):
    import torch
    import transformers

    config = transformers.BertConfig(
        vocab_size=len(_VOCABULARY),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=64,
        id2label=dict(enumerate(labels)),
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        getattr(transformers, architecture)(config).save_pretrained(path)
    write_lines(_VOCABULARY, path / "vocab.txt")


def write_embedder(path):
    write_bert("BertModel", path)
    modules = [
        {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
        {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ]
    (path / "modules.json").write_text(json.dumps(modules))
    (path / "1_Pooling").mkdir()
    pooling = {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": True}
    (path / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


def write_static_embedder(path):
    import model2vec
    import numpy as np
    import tokenizers

    ids = {token: index for index, token in enumerate(_VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    table = np.random.default_rng(0).normal(size=(len(ids), 16)).astype(np.float32)
    model2vec.StaticModel(table, tokenizer, normalize=True).save_pretrained(path)


def copy_stored_model(name, path):
    shutil.copytree(ROOT / "tests" / "promises" / "v1" / name / "model", path)


def write_encoder(path):
    published = path.with_name("published-encoder")
    write_bert("BertForPreTraining", published)
    lmjax.load(published).save(path)


def write_classifier(path):
    published = path.with_name("classifier-encoder")
    write_bert("BertForPreTraining", published)
    table = path.with_name("classifier-data.csv")
    DATA["tickets.csv"](table)
    config = lmjax.FinetuneConfig(
        model=str(published), task="classify", data=str(table), text="body", label="team", workdir=str(path)
    )
    lmjax.run(shrink_config(config))


def write_word_vectors(path):
    vector_file = path.with_name("vectors.glove")
    write_glove(vector_file)
    lmjax.load(vector_file).save(path)


MODELS = {
    **dict.fromkeys(
        ["google/bert_uncased_L-2_H-128_A-2", "google-bert/bert-base-uncased", "google-bert/bert-base-cased"],
        partial(write_bert, "BertForPreTraining"),
    ),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": partial(write_bert, "BertForSequenceClassification"),
    "distilbert/distilbert-base-cased-distilled-squad": partial(write_bert, "BertForQuestionAnswering"),
    "dslim/bert-base-NER": partial(write_bert, "BertForTokenClassification", labels=["B-PER", "I-PER"]),
    "cross-encoder/ms-marco-MiniLM-L6-v2": partial(write_bert, "BertForSequenceClassification", labels=["LABEL_0"]),
    "cross-encoder/nli-MiniLM2-L6-H768": partial(
        write_bert, "BertForSequenceClassification", labels=["contradiction", "entailment", "neutral"]
    ),
    "sentence-transformers/all-MiniLM-L6-v2": write_embedder,
    "minishlab/potion-base-8M": write_static_embedder,
    "distilbert/distilgpt2": partial(copy_stored_model, "gpt"),
    "google-t5/t5-small": partial(copy_stored_model, "t5"),
    "runs/mine": write_encoder,
    "runs/tickets": write_classifier,
    "runs/cbow": write_word_vectors,
}
"""For each name that the manual uses, a function that writes its stand-in to a path."""
