"""Checks that everything in interface.json still exists, and that the file pins what the manual documents."""

import inspect
import re
from pathlib import Path

import pytest

import lmjax
from lmjax.config.settings import choices
from lmjax.tasks.catalog import TASKS
from tests.docs.pages import PAGES, read_page
from tests.promises.interface import PINNED, assert_has_pinned_keys, flags_by_command, preset_names

STORED = Path(__file__).parent / "v1"


@pytest.fixture(scope="module")
def objects():
    """The objects whose members and parameters are pinned, by name."""
    by_name = {name: getattr(lmjax, name) for name in lmjax.__all__}
    model = lmjax.load(STORED / "bert")
    by_name["Model"] = model
    by_name["Model.tokenizer"] = model.tokenizer
    by_name["WordVectors"] = lmjax.load(STORED / "vectors").vectors()
    return by_name


@pytest.fixture(scope="module")
def manual():
    return "\n".join(read_page(page) for page in PAGES)


@pytest.mark.parametrize("command", PINNED["flags"])
def test_a_command_keeps_its_flags_and_their_choices(command):
    flags = flags_by_command()[command]
    assert set(PINNED["flags"][command]) <= flags.keys()
    for flag, values in PINNED["choices"].get(command, {}).items():
        assert set(values) <= set(choices(flags[flag])), flag


def test_the_presets_and_tasks_remain():
    assert set(PINNED["presets"]) <= set(preset_names())
    for name, scores in PINNED["tasks"].items():
        assert set(scores) <= set(TASKS[name].main_scores), name


def test_python_names_keep_their_members(objects):
    for name, members in PINNED["python"].items():
        fields = getattr(objects[name], "__annotations__", {})
        assert set(members) <= {*dir(objects[name]), *fields}, name
    assert issubclass(lmjax.UserError, ValueError)
    assert issubclass(lmjax.Stopped, lmjax.RunError)


def test_functions_keep_their_parameters_in_order_and_their_defaults(objects):
    for name, pinned in PINNED["parameters"].items():
        owner, _, function = name.rpartition(".")
        signature = inspect.signature(getattr(objects.get(owner, lmjax), function))
        parameters = [str(x.replace(annotation=x.empty)) for x in signature.parameters.values() if x.name != "self"]
        assert parameters[: len(pinned)] == pinned, name


def test_a_loaded_model_has_the_documented_attributes(objects):
    model = objects["Model"]
    tokenizer = model.tokenizer
    vectors = objects["WordVectors"]
    assert isinstance(model.config, lmjax.TransformerConfig)
    assert model.module.vocab_size == tokenizer.vocab_size
    assert vectors.matrix.shape == (len(vectors.words), 4)
    assert {getattr(tokenizer.specials, x) for x in ("pad", "unk", "cls", "sep", "mask")} == tokenizer.special_ids


def test_a_model_has_no_other_public_members(objects):
    public = {name for name in dir(objects["Model"]) if not name.startswith("_")}
    assert public == {*PINNED["python"]["Model"], "description"}


def test_every_python_name_is_documented_and_pinned():
    documented = set(re.findall(r"`(\w+)[`(]", read_page("docs/api.md")))
    assert set(lmjax.__all__) - documented == set()
    assert set(lmjax.__all__) - PINNED["python"].keys() == set()


def test_every_documented_flag_is_pinned(manual):
    documented = set(re.findall(r"--([\w.]+)", manual))
    for command, flags in flags_by_command().items():
        assert (documented & flags.keys()) - set(PINNED["flags"][command]) == set(), command


def test_every_pinned_flag_and_result_key_is_documented(manual):
    words = set(re.findall(r"\w+", manual))
    for section in ("flags", "results"):
        for name, entries in PINNED[section].items():
            assert [entry for entry in entries if entry.rpartition(".")[2] not in words] == [], name


@pytest.mark.parametrize(
    "line",
    [
        "prepare --config=fast_tiny --data.train={0}/corpus.txt",
        "embed --model={0}/vectors --input={0}/corpus.txt",
        "generate --model={0}/gpt --prompt=The --max_tokens=1",
    ],
)
def test_results_keep_their_keys(cli, line):
    """The keys of the other commands, and of each task, are checked in the tests of those."""
    status, (result,), _ = cli(line.format(STORED))
    assert status == 0
    assert_has_pinned_keys(line.split()[0], result)
