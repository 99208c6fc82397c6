"""Tells a corpus file's format from its first block, and refuses the files that would train a model on markup."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Literal

from lmjax.common.errors import require
from lmjax.data.files import File, uncompressed_suffix
from lmjax.data.text_files import read_text_blocks

BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".pdf", ".docx", ".doc", ".odt", ".epub")

_TABLE_SUFFIXES = (".csv", ".tsv")
_WEB_PAGE_SUFFIXES = (".html", ".htm", ".xhtml")
_RECORDS_CHECKED = 100
_MEDIAWIKI_ROOT = re.compile(r"(?><\?.*?\?>\s*|<!--.*?-->\s*){0,3}<mediawiki\b", re.DOTALL)
_OPENING_TAG = re.compile(r"<([a-z][\w:-]*)[\s>]")
_CLOSING_TAG = re.compile(r"</([a-z][\w:-]*)>")
_READ_AS_TEXT = "`data.format=text` reads it as it is."


def detect_format(
    path: File, encoding: str | None, allow_markup: bool
) -> Literal["text", "jsonl", "wikiextractor", "mediawiki"]:
    """Returns a file's format. A JSON array, a table and, unless `allow_markup`, HTML or XML are refused."""
    head = next(read_text_blocks(path, encoding)).lstrip()
    suffix = uncompressed_suffix(path)
    if _MEDIAWIKI_ROOT.match(head[:4096]):
        return "mediawiki"
    if re.match(r"<doc [^\n>]*\bid=", head):
        return "wikiextractor"
    is_json_array = re.match(r'\[\s*\{\s*"', head) or (head.startswith("[") and suffix == ".json")
    require(
        not is_json_array,
        f"{path} is a JSON array. Write one record a line (JSON Lines), as `jq -c '.[]'` does; {_READ_AS_TEXT}",
    )
    if re.match(r'\{\s*"', head) or suffix in (".jsonl", ".ndjson"):
        return "jsonl"
    require(
        suffix not in _TABLE_SUFFIXES,
        f"{path} is a table, not a corpus. Save its text column as plain text or JSON Lines; "
        "`data.format=lines` trains on its raw rows, each as a document, and `data.format=text` as running text.",
    )
    is_web_page = re.match(r"<(\?xml|!doctype|html)\b", head, re.IGNORECASE) or suffix in _WEB_PAGE_SUFFIXES
    require(
        allow_markup or not (is_web_page or _is_markup(head)),
        f"{path} is XML or HTML, and not a MediaWiki dump. Extract its text first; {_READ_AS_TEXT}",
    )
    return "text"


def refuse_html_records(texts: Iterable[str], path: File, text_field: str) -> None:
    """Raises if most of the first texts of a JSON Lines file are HTML."""
    are_markup = [_is_markup(text) for text in islice(texts, _RECORDS_CHECKED)]
    require(
        are_markup.count(True) <= len(are_markup) / 2,
        f"{path}: the field {text_field!r} holds HTML. Extract its text first; `data.format=jsonl` reads it as it is.",
    )


def _is_markup(text: str) -> bool:
    """Returns whether a text is HTML or XML, and not prose with a stray tag."""
    text = text.lower()
    opened = set(_OPENING_TAG.findall(text)) - {"s"}  # Some corpora put <s> and </s> around their sentences.
    num_elements = sum(name in opened for name in _CLOSING_TAG.findall(text))
    characters_per_element = 5000 if text.startswith("<") else 500
    return num_elements * characters_per_element > len(text)
