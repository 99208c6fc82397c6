import pytest

from tests.docs.stand_in_models import write_embedder
from tests.finetuning.similarity.support import write_questions


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    """A sentence-transformers folder with random weights."""
    pytest.importorskip("sentence_transformers")
    folder = tmp_path_factory.mktemp("embedder") / "embedder"
    write_embedder(folder)
    return folder


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    return write_questions(tmp_path_factory.mktemp("questions") / "questions.csv")
