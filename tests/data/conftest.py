import pytest


@pytest.fixture
def write(tmp_path):
    """Saves bytes in a file of the test's folder, and returns its path."""

    def write(data, name="sample.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    return write
