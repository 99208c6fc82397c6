import pytest


@pytest.fixture
def one_torch_thread():
    """With tiny models, PyTorch's threads spend more on waiting for each other than on the work."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
