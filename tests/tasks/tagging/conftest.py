import pytest

from lmjax.tokenizers.loading import load_tokenizer


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    pieces = "[PAD] [UNK] [CLS] [SEP] [MASK] ann saw rome oslo ##s based - . mira kenyan"
    (folder / "vocab.txt").write_text("\n".join(pieces.split()))
    return load_tokenizer(folder / "vocab.txt")
