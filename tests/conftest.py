import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true", HF_HUB_DISABLE_TELEMETRY="1")

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


def absent(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets; docs/results.md names their sources."""
    folder = Path(os.environ.get("LMJAX_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        absent(f"no data folder at {folder}; set LMJAX_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def hub():
    """Downloads a hub model's files and gives their folder. A model that is not `required` skips in CI too."""
    from huggingface_hub import snapshot_download

    def download(name, weights=False, required=True):
        patterns = ["*.json", "*.txt", "*.model", *(["model.safetensors"] if weights else [])]
        try:
            return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
        except Exception as error:
            (absent if required else pytest.skip)(f"{name} cannot be had from the hub: {type(error).__name__}")

    return download
