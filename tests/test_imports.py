"""A library that only one file format or command needs is imported there, so that the rest runs without it."""

import ast

import google_crc32c
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.io.tfrecord import record_checksum
from tests.support import ROOT, result_of, start

WITHOUT_LIBRARIES = """
import json, sys
for name in ("google_crc32c", "mwparserfromhell", "tyro", "docstring_parser", "chardet", "loky", "openpyxl", "gensim"):
    sys.modules[name] = None  # Importing it now fails.

import lmjax
from tests.support import tiny_finetuning, tiny_pretraining

corpus, table, folder = sys.argv[1:]
pretrained = lmjax.run(tiny_pretraining(corpus, f"{folder}/pretrained"))
tuned = lmjax.run(tiny_finetuning(pretrained["model"], table, f"{folder}/tuned", {"train.steps": 4}))
lmjax.run(lmjax.EmbedConfig(model=tuned["model"], input=table, text="body", output=f"{folder}/vectors.npy"))
print(json.dumps([pretrained["step"], tuned["step"]]))
"""


@pytest.mark.slow
def test_pretraining_finetuning_and_embedding_need_no_library_of_another_format(corpus, table, tmp_path):
    assert result_of(start("-c", WITHOUT_LIBRARIES, corpus, table, tmp_path)) == [12, 4]
    assert np.load(tmp_path / "vectors.npy").shape == (200, 16)
    assert list(tmp_path.glob("pretrained/tensorboard/events.*"))


def test_one_public_name_does_not_import_the_others():
    program = "import sys; from lmjax import UserError, preset, run; print('jax' in sys.modules)"
    assert start("-c", program).communicate()[0] == "False\n"


def test_editors_see_the_same_public_names_as_programs():
    tree = ast.parse((ROOT / "lmjax" / "__init__.py").read_text())
    (for_editors,) = (node.body for node in tree.body if isinstance(node, ast.If))
    assert {name.name: line.module for line in for_editors for name in line.names} == lmjax._MODULE_OF


@given(st.binary())
def test_the_checksum_that_needs_no_library_is_that_of_google_crc32c(data):
    assert record_checksum(data) == record_checksum(data, google_crc32c.value)
