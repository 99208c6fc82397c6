"""Makes the table of token vectors that a static student starts from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmjax.finetuning.distillation.student import Student
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.static_tokenizer import StaticTokenizer

_MAX_WIDTH = 384
_FREQUENT_SHARE = 1e-3
"""The constant of SIF weighting (Arora et al. 2017): a token with this share of the text gets half the weight."""


def static_student(base: Student) -> Student:
    """Returns a student whose table is the model's token embeddings, reduced by PCA if they are wide."""
    tokenizer = base.tokenizer
    if base.is_static:
        config = base.config
        table = base.encoder["tokens"]
    else:
        tokenizer = StaticTokenizer(tokenizer.as_pipeline(), drops_unknown=False)
        tokenizer = tokenizer.with_settings(truncation_side=base.tokenizer.truncation_side)
        embeddings = base.encoder["embeddings"]["tokens"][: base.tokenizer.vocab_size]
        embeddings = embeddings - embeddings.mean(axis=0)
        if embeddings.shape[1] > _MAX_WIDTH:
            _, components = np.linalg.eigh(embeddings.T @ embeddings)
            embeddings = embeddings @ components[:, -_MAX_WIDTH:]
        table = np.pad(embeddings, [(0, tokenizer.vocab_size - len(embeddings)), (0, 0)])
        config = StaticEmbedderConfig(width=table.shape[1])
    return Student(config, len(table), tokenizer, {"tokens": table / table.std()})


def weigh_by_frequency(student: Student, texts: Sequence[TokenSequence]) -> Student:
    """Returns a static student with shorter vectors for the tokens that are frequent in the texts."""
    counts = np.bincount(np.concatenate([text.ids for text in texts]), minlength=student.vocab_size)
    weights = _FREQUENT_SHARE / (_FREQUENT_SHARE + counts / counts.sum())
    return replace(student, encoder={"tokens": student.encoder["tokens"] * weights[:, None].astype(np.float32)})
