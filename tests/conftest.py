import gc
import json
import logging
import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

import lmjax
from lmjax.commands.main import run
from lmjax.interop.hf.hub import download
from tests.support import ROOT, absent, tiny_elmo, tiny_finetuning, tiny_pretraining, write_corpus, write_table

os.environ.setdefault("JAX_PLATFORMS", "cpu")  # JAX_PLATFORMS=cuda runs the tests on a GPU
# Tiny models mostly wait for the compiler. Its older emitters, which JAX 0.11 dropped, take half the time.
QUICK_COMPILER = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):
    QUICK_COMPILER += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    QUICK_COMPILER += " --xla_llvm_disable_expensive_passes=true"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILER)
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # PyTorch's idle threads would spin, and slow the other worker.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # So would NumPy's, in each process that a test starts.
os.environ.update(
    XLA_PYTHON_CLIENT_PREALLOCATE="false", TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true", HF_HUB_DISABLE_TELEMETRY="1"
)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spares every later search for garbage the millions of objects in PyTorch, transformers and JAX."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)  # Tracing makes many objects, few of which are garbage.
        gc.enable()


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets; docs/results.md names their sources."""
    folder = Path(os.environ.get("LMJAX_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        absent(f"no data folder at {folder}; set LMJAX_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def cases():
    """The folder of small made-up files, as people save them."""
    return ROOT / "tests" / "cases"


@pytest.fixture(scope="session")
def hub():
    """Downloads a hub model's files and gives their folder. A model that is not `required` skips in CI too."""

    def fetch(name, weights=False, required=True):
        patterns = ["*.json", "*.txt", "*.model", "1_Pooling/*", *(["model.safetensors"] if weights else [])]
        try:
            return download(name, patterns)
        except Exception as error:
            (absent if required else pytest.skip)(f"{name} cannot be had from the hub: {type(error).__name__}")

    return fetch


@pytest.fixture(scope="session", autouse=True)
def own_cache(request, tmp_path_factory):
    """Keeps tests out of the user's cache. All their processes share compiled programs, from one run to the next."""
    import jax

    os.environ["LMJAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    kept = getattr(request.config, "cache", None)  # `-p no:cacheprovider` leaves none
    compiled = str(kept.mkdir("compiled") if kept else tmp_path_factory.mktemp("compiled"))
    for name, value in {"compilation_cache_dir": compiled, "persistent_cache_min_compile_time_secs": 0.02}.items():
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder; gives its status, its JSON lines and its standard error."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("lmjax")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def call(line):
        status = run(line.split() if isinstance(line, str) else line)
        out, err = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], err

    yield call
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus") / "corpus.txt")


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("table") / "table.csv")


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, corpus):
    """The workdir of a finished run. Tests must not change it."""
    workdir = tmp_path_factory.mktemp("pretrained")
    lmjax.run(tiny_pretraining(corpus, workdir))
    return workdir


@pytest.fixture(scope="session")
def finetuned(tmp_path_factory, pretrained, table):
    """The workdir of a classifier of topics. Tests must not change it."""
    workdir = tmp_path_factory.mktemp("finetuned")
    lmjax.run(tiny_finetuning(pretrained, table, workdir))
    return workdir


@pytest.fixture(scope="session")
def elmo(tmp_path_factory, corpus):
    """The workdir of a finished ELMo run. Tests must not change it."""
    workdir = tmp_path_factory.mktemp("elmo")
    lmjax.run(tiny_elmo(corpus, workdir))
    return workdir


@pytest.fixture
def one_torch_thread():
    """With tiny models, PyTorch's threads spend more on waiting for each other than on the work."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
