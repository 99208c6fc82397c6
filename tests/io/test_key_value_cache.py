import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from lmjax.io.key_value_cache import KeyValueCache

VALUES = {f"key {number}".encode(): f"value {number}".encode() * 9 for number in range(700)}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "new" / "values.sqlite"
    KeyValueCache(path).put(VALUES)
    return path


def test_values_come_back_and_unknown_keys_are_absent(path):
    assert KeyValueCache(path).get([b"other", *VALUES]) == VALUES


def test_one_changed_byte_loses_only_its_value(path):
    path.write_bytes(path.read_bytes().replace(b"value 123value", b"value 923value"))
    assert KeyValueCache(path).get(list(VALUES)) == {key: VALUES[key] for key in VALUES if key != b"key 123"}


@pytest.mark.parametrize("seed", range(12))
def test_damage_never_gives_a_wrong_value_and_the_cache_recovers(path, seed):
    rng = random.Random(seed)
    data = path.read_bytes()
    start = rng.choice([0, 100, rng.randrange(len(data))])
    noise = rng.choice([bytes(5000), rng.randbytes(5000)])
    path.write_bytes(rng.choice([data[:start], data[:start] + noise + data[start + len(noise) :]]))

    cache = KeyValueCache(path)
    assert cache.get(list(VALUES)).items() <= VALUES.items()
    cache.put(VALUES)
    cache.put(VALUES)  # Some damage shows only to a write.
    assert cache.get(list(VALUES)) == VALUES


def test_writers_at_the_same_time_lose_nothing(tmp_path):
    def write(keys):
        cache = KeyValueCache(tmp_path / "values.sqlite")
        for key in keys:
            cache.put({key: VALUES[key]})

    keys = list(VALUES)[:40]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [keys[:20], keys[10:30], keys[20:]]))
    assert KeyValueCache(tmp_path / "values.sqlite").get(keys) == {key: VALUES[key] for key in keys}


def test_a_file_that_cannot_be_opened_gets_one_warning(tmp_path, caplog):
    cache = KeyValueCache(tmp_path)
    cache.put(VALUES)
    assert cache.get(list(VALUES)) == {}
    assert caplog.text.count("cannot be used") == 1
