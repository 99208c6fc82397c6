"""The supported model families. A family is one `model_type` of transformers, and has one file in this package.

To add a family, write a subclass of `Family` (in base.py) or of the nearest family, and add a line to `_CLASSES`.
xlm_roberta.py is the shortest example, and tests/interop/hf/families/test_new_family.py shows how to test one.
"""

from pkgutil import resolve_name

from lmjax.common.errors import require
from lmjax.interop.hf.families.base import Family

# The order matters: a config that names no family belongs to the first one that can express it.
_CLASSES = (
    "bert:Bert",
    "distilbert:DistilBert",
    "roberta:Roberta",
    "xlm_roberta:XLMRoberta",
    "albert:Albert",
    "electra:Electra",
    "modernbert:ModernBert",
    "gpt2:GPT2",
    "t5:T5",
    "camembert:Camembert",
    "mpnet:MPNet",
    "deberta_v2:DebertaV2",
    "qwen3:Qwen3",
)

_INSTANCES: list[Family] = [resolve_name(f"{__name__}.{name}")() for name in _CLASSES]
FAMILIES = {family.model_type: family for family in _INSTANCES}
"""Every family by its `model_type`."""


def get_family(model_type: str) -> Family:
    """Returns the family that `TransformerConfig.family` names, or raises a `UserError` that lists the choices."""
    require(model_type in FAMILIES, f"`model.family` takes one of {', '.join(FAMILIES)}, not {model_type!r:.80}.")
    return FAMILIES[model_type]
