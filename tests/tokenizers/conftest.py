import gzip
import io
from functools import cache

import pytest
import sentencepiece

from lmjax.tokenizers.sentencepiece_tokenizer import SentencePieceTokenizer
from lmjax.tokenizers.special_tokens import SPECIAL_NAMES
from lmjax.tokenizers.training import TokenizerConfig, train_tokenizer

KINDS = ["wordpiece", "bpe", "sentencepiece"]
PARAGRAPHS = [
    "The quick brown fox jumps over the lazy dog, and the dog doesn't mind.",
    "Paris is the capital of France. The café by the river serves crème brûlée!",
    "한국어 문장도 조금 있습니다. 中文 too, and 1,234 numbers (or 56.78).",
    "Foxes and dogs are jumping, running and playing in the rivers of the capital.",
]


@pytest.fixture(scope="session")
def trained():
    """Gives a small tokenizer of a kind."""

    @cache
    def train(kind, lowercase=True):
        return train_tokenizer(PARAGRAPHS * 5, TokenizerConfig(kind=kind, vocab_size=400, lowercase=lowercase))

    return train


@pytest.fixture(scope="session", params=KINDS)
def kind(request):
    return request.param


def sentencepiece_model():
    """A .model file, as published models and the first release's have."""
    model = io.BytesIO()
    ids = {"pad_id": 0, "unk_id": 1, "bos_id": 2, "eos_id": 3}
    names = {"pad_piece": "[PAD]", "unk_piece": "[UNK]", "bos_piece": "[CLS]", "eos_piece": "[SEP]"}
    sentencepiece.SentencePieceTrainer.Train(
        sentence_iterator=iter(PARAGRAPHS * 5),
        model_writer=model,
        vocab_size=400,
        hard_vocab_limit=False,
        normalization_rule_name="nmt_nfkc_cf",
        control_symbols=["[MASK]"],
        minloglevel=2,
        **ids,
        **names,
    )
    return model.getvalue()


@pytest.fixture(
    scope="session",
    params=[*(f"{case}-{kind}" for case in ("uncased", "cased") for kind in KINDS), "uncased-model_file"],
)
def tokenizer(request, trained):
    case, kind = request.param.split("-")
    if kind == "model_file":
        return SentencePieceTokenizer(sentencepiece_model(), SPECIAL_NAMES)
    return trained(kind, case == "uncased")


@pytest.fixture(scope="session")
def awkward():
    return [
        "",
        " ",
        "café cafe\u0301 CAFÉ",
        "한국어 \u1112\u1161\u11ab 中文字 かな",
        "a 😀 👩\u200d👩\u200d👧 b",
        "zero\u200bwidth \u200b soft\u00adhyphen \ufeff",
        "İstanbul Straße ΟΔΟΣ ﬁne ½ Ａ",
        "tab\tline\nbreak\r\nand\u2028more\x85and\u00a0nul\x00\ufffd  ",
        "हिंदी مَرْحَبًا",
        "x" * 120,
        "don't ##stop e.g. U.S.A. $3.50",
        "Paris is the [MASK] of[MASK]. [mask] [SEP] <mask>, a <mask>.",
    ]


@pytest.fixture(scope="session")
def sst2(shared):
    with gzip.open(shared / "glue/SST-2/dev.tsv.gz", "rt", encoding="utf-8") as file:
        return [line.split("\t")[0] for line in file][1:]
