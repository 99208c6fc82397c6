"""Describes what lmjax offers and stores. `python -m tests.promises.interface` adds what is new to interface.json."""

import dataclasses
import inspect
import json
from pathlib import Path

import lmjax
from lmjax.commands.registry import COMMANDS
from lmjax.config.presets import flatten
from lmjax.config.settings import choices
from lmjax.io.limits import Limits
from lmjax.models.sentence_embedding import EmbedderConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.catalog import KINDS, TASKS
from lmjax.tokenizers.tokenizer import Tokenizer
from tests.support import ROOT

FILE = Path(__file__).with_name("interface.json")
MEMBERS = {
    lmjax.Model: "embed encode fill_mask generate predict vectors save inputs params",
    lmjax.WordVectors: "__getitem__ __contains__ similarity neighbors analogy",
    lmjax.CustomObjective: "example head loss",
    lmjax.CustomTask: "target head loss answer score main_score",
    Tokenizer: "encode encode_words pieces decode",
}


def pinned():
    return json.loads(FILE.read_text())


def parameters(member):
    """With their places and defaults, which callers rely on."""
    found = inspect.signature(member).parameters.values() if callable(member) else ()
    return [f"{place} {x.replace(annotation=x.empty)}" for place, x in enumerate(found)]


def contents(offered):
    if dataclasses.is_dataclass(offered):
        return [field.name for field in dataclasses.fields(offered)]
    if inspect.isclass(offered):
        return list(getattr(offered, "_fields", [base.__name__ for base in offered.__bases__]))
    return parameters(offered)


def offered():
    """Lists by name. A later release may add names, and entries to a list."""
    found = {name: contents(getattr(lmjax, name)) for name in lmjax.__all__}
    for kind, names in MEMBERS.items():
        found |= {f"{kind.__name__}.{name}": parameters(getattr(kind, name)) for name in names.split()}
    for command in COMMANDS:
        config = getattr(lmjax, f"{command.title()}Config")
        found[f"lmjax {command}"] = [name for name in flatten(config()) if "." not in name]
    for name in lmjax.__all__:
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind := getattr(lmjax, name)) else ()
        found |= {f"{name}.{x.name}": list(map(str, choices(x.type))) for x in fields if choices(x.type)}
    found |= {f"--task={name}": [*task.main_scores, *getattr(task, "answer_keys", ())] for name, task in TASKS.items()}
    stored = {f"task {name}": kind for name, kind in KINDS.items()} | {"head": HeadConfig, "embedding": EmbedderConfig}
    found |= {f"lmjax.json {name}": contents(kind) for name, kind in stored.items()}
    found["--limits"] = contents(Limits)
    return found | {"presets": sorted(path.stem for path in (ROOT / "configs").glob("*.py"))}


def assert_has_pinned_keys(name, result):
    assert set(pinned()["results"][name]) <= result.keys()


if __name__ == "__main__":
    old = pinned()
    for name, entries in offered().items():
        old["offered"][name] = list(dict.fromkeys([*old["offered"].get(name, []), *entries]))
    parts = (",\n".join(f"  {json.dumps(x)}: {json.dumps(y)}" for x, y in old[part].items()) for part in old)
    FILE.write_text('{{"offered": {{\n{}\n}}, "results": {{\n{}\n}}}}\n'.format(*parts))
