"""The keys under which a search caches its work. They are hashes of content, so the cache holds no text."""

import hashlib
from pathlib import Path

from lmjax.io.cache import cache_folder, entry_name
from lmjax.io.key_value_cache import KeyValueCache
from lmjax.tokenizers.tokenizer import Tokenizer

KEY_BYTES = 16


def search_cache_folder() -> Path:
    """Returns the folder that holds all that searches keep."""
    return cache_folder() / "search"


def open_cache(kind: str, key: list, enabled: bool) -> KeyValueCache:
    """Returns the cache for one `kind` of value, such as "vectors", which depends on a text and on what `key` lists."""
    if not enabled:
        return KeyValueCache(None)
    return KeyValueCache(search_cache_folder() / f"{kind}-{entry_name(key)}.sqlite")


def text_key(text: str) -> bytes:
    """Returns a hash of a text."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:KEY_BYTES]


def tokenizer_key(tokenizer: Tokenizer) -> list:
    """Returns all that decides which tokens a model reads for a text."""
    (encoding,) = tokenizer.encode(["a"])
    with_special_tokens = tokenizer.prepare_for_model(encoding, None, max_length=64).ids.tolist()
    return [tokenizer.fingerprint, with_special_tokens, tokenizer.has_case_feature, tokenizer.truncation_side]
