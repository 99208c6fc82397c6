import json

import pytest


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Saves a text, or records as JSON Lines, in a new file."""

    def save(content, name="file", encoding="utf-8"):
        text = content if isinstance(content, str) else "".join(json.dumps(record) + "\n" for record in content)
        path = tmp_path_factory.mktemp("formats") / name
        path.write_bytes(text.encode(encoding))
        return path

    return save
