"""Pretrain language representations in JAX and transfer them to tasks. `docs/api.md` describes these names."""

import importlib
from typing import TYPE_CHECKING, Any

from lmjax.common import control_codes as _control_codes

if TYPE_CHECKING:  # Editors and type checkers cannot read the table below.
    from lmjax.commands.audit import AuditConfig as AuditConfig
    from lmjax.commands.demo import DemoConfig as DemoConfig
    from lmjax.commands.embed import EmbedConfig as EmbedConfig
    from lmjax.commands.evaluate import EvaluateConfig as EvaluateConfig
    from lmjax.commands.export_config import ExportConfig as ExportConfig
    from lmjax.commands.generate import GenerateConfig as GenerateConfig
    from lmjax.commands.inspect import InspectConfig as InspectConfig
    from lmjax.commands.neighbors import NeighborsConfig as NeighborsConfig
    from lmjax.commands.plan import PlanConfig as PlanConfig
    from lmjax.commands.predict import PredictConfig as PredictConfig
    from lmjax.commands.prepare import PrepareConfig as PrepareConfig
    from lmjax.commands.registry import run as run
    from lmjax.commands.search import SearchConfig as SearchConfig
    from lmjax.common.arrays import Inputs as Inputs
    from lmjax.common.errors import RunError as RunError
    from lmjax.common.errors import Stopped as Stopped
    from lmjax.common.errors import UserError as UserError
    from lmjax.config.presets import override as override
    from lmjax.config.presets import preset as preset
    from lmjax.finetuning.config import FinetuneConfig as FinetuneConfig
    from lmjax.finetuning.config import SweepConfig as SweepConfig
    from lmjax.finetuning.distillation.config import DistillConfig as DistillConfig
    from lmjax.inference.loading import load as load
    from lmjax.inference.model import Encoded as Encoded
    from lmjax.inference.model import Model as Model
    from lmjax.inference.zero_shot.classifier import zero_shot as zero_shot
    from lmjax.io.limits import limited as limited
    from lmjax.models.cove_config import CoveConfig as CoveConfig
    from lmjax.models.elmo_config import ElmoConfig as ElmoConfig
    from lmjax.models.readout_config import ReadoutConfig as ReadoutConfig
    from lmjax.models.static_config import VectorsConfig as VectorsConfig
    from lmjax.models.transformer_config import TransformerConfig as TransformerConfig
    from lmjax.pretraining.config import PretrainConfig as PretrainConfig
    from lmjax.pretraining.data_config import CorpusConfig as CorpusConfig
    from lmjax.pretraining.data_config import DataConfig as DataConfig
    from lmjax.pretraining.data_config import ParallelDataConfig as ParallelDataConfig
    from lmjax.pretraining.objectives.bidirectional_lm import BidirectionalLMConfig as BidirectionalLMConfig
    from lmjax.pretraining.objectives.causal_lm import CausalLMConfig as CausalLMConfig
    from lmjax.pretraining.objectives.cove import CoveTranslationConfig as CoveTranslationConfig
    from lmjax.pretraining.objectives.custom import CustomObjective as CustomObjective
    from lmjax.pretraining.objectives.glove import GloveConfig as GloveConfig
    from lmjax.pretraining.objectives.masked_lm import MaskedLMConfig as MaskedLMConfig
    from lmjax.pretraining.objectives.replaced_token import ReplacedTokenConfig as ReplacedTokenConfig
    from lmjax.pretraining.objectives.span_corruption import SpanCorruptionConfig as SpanCorruptionConfig
    from lmjax.pretraining.objectives.spectral import SpectralConfig as SpectralConfig
    from lmjax.pretraining.objectives.translation import TranslationConfig as TranslationConfig
    from lmjax.pretraining.objectives.word2vec import Word2VecConfig as Word2VecConfig
    from lmjax.pretraining.own_loop import Setup as Setup
    from lmjax.pretraining.own_loop import new_model as new_model
    from lmjax.pretraining.own_loop import setup as setup
    from lmjax.probes.config import ProbeConfig as ProbeConfig
    from lmjax.search.searcher import Hit as Hit
    from lmjax.search.searcher import Searcher as Searcher
    from lmjax.tasks.custom import CustomTask as CustomTask
    from lmjax.tokenizers.training import TokenizerConfig as TokenizerConfig
    from lmjax.tokenizers.word_tokenizer import VocabularyConfig as VocabularyConfig
    from lmjax.training.config import TrainConfig as TrainConfig
    from lmjax.word_vectors.search import WordVectors as WordVectors

__version__ = "0.1.0"

_MODULE_OF = {
    "AuditConfig": "lmjax.commands.audit",
    "BidirectionalLMConfig": "lmjax.pretraining.objectives.bidirectional_lm",
    "CausalLMConfig": "lmjax.pretraining.objectives.causal_lm",
    "CorpusConfig": "lmjax.pretraining.data_config",
    "CoveConfig": "lmjax.models.cove_config",
    "CoveTranslationConfig": "lmjax.pretraining.objectives.cove",
    "CustomObjective": "lmjax.pretraining.objectives.custom",
    "CustomTask": "lmjax.tasks.custom",
    "DataConfig": "lmjax.pretraining.data_config",
    "DemoConfig": "lmjax.commands.demo",
    "DistillConfig": "lmjax.finetuning.distillation.config",
    "ElmoConfig": "lmjax.models.elmo_config",
    "EmbedConfig": "lmjax.commands.embed",
    "Encoded": "lmjax.inference.model",
    "EvaluateConfig": "lmjax.commands.evaluate",
    "ExportConfig": "lmjax.commands.export_config",
    "FinetuneConfig": "lmjax.finetuning.config",
    "GenerateConfig": "lmjax.commands.generate",
    "GloveConfig": "lmjax.pretraining.objectives.glove",
    "Hit": "lmjax.search.searcher",
    "Inputs": "lmjax.common.arrays",
    "InspectConfig": "lmjax.commands.inspect",
    "MaskedLMConfig": "lmjax.pretraining.objectives.masked_lm",
    "Model": "lmjax.inference.model",
    "NeighborsConfig": "lmjax.commands.neighbors",
    "ParallelDataConfig": "lmjax.pretraining.data_config",
    "PlanConfig": "lmjax.commands.plan",
    "PredictConfig": "lmjax.commands.predict",
    "PrepareConfig": "lmjax.commands.prepare",
    "PretrainConfig": "lmjax.pretraining.config",
    "ProbeConfig": "lmjax.probes.config",
    "ReadoutConfig": "lmjax.models.readout_config",
    "ReplacedTokenConfig": "lmjax.pretraining.objectives.replaced_token",
    "RunError": "lmjax.common.errors",
    "SearchConfig": "lmjax.commands.search",
    "Searcher": "lmjax.search.searcher",
    "Setup": "lmjax.pretraining.own_loop",
    "SpanCorruptionConfig": "lmjax.pretraining.objectives.span_corruption",
    "SpectralConfig": "lmjax.pretraining.objectives.spectral",
    "Stopped": "lmjax.common.errors",
    "SweepConfig": "lmjax.finetuning.config",
    "TokenizerConfig": "lmjax.tokenizers.training",
    "TrainConfig": "lmjax.training.config",
    "TransformerConfig": "lmjax.models.transformer_config",
    "TranslationConfig": "lmjax.pretraining.objectives.translation",
    "UserError": "lmjax.common.errors",
    "VectorsConfig": "lmjax.models.static_config",
    "VocabularyConfig": "lmjax.tokenizers.word_tokenizer",
    "Word2VecConfig": "lmjax.pretraining.objectives.word2vec",
    "WordVectors": "lmjax.word_vectors.search",
    "limited": "lmjax.io.limits",
    "load": "lmjax.inference.loading",
    "new_model": "lmjax.pretraining.own_loop",
    "override": "lmjax.config.presets",
    "preset": "lmjax.config.presets",
    "run": "lmjax.commands.registry",
    "setup": "lmjax.pretraining.own_loop",
    "zero_shot": "lmjax.inference.zero_shot.classifier",
}
"""The module that defines each public name."""

__all__ = list(_MODULE_OF)

_control_codes.escape_log()


def __getattr__(name: str) -> Any:
    """Imports a public name on its first use, so that a program waits only for the modules that it needs."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'lmjax' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return list(_MODULE_OF)
