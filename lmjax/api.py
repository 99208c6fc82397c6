"""The names that `lmjax` offers."""
# ruff: noqa: F401

from typing import Any

from lmjax.arrays import Inputs
from lmjax.errors import RunError, Stopped, UserError
from lmjax.limits import limited
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.elmo import ElmoConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.vectors import VectorsConfig
from lmjax.objectives.causal_lm import CausalLMConfig
from lmjax.objectives.custom import CustomObjective
from lmjax.objectives.language_model import LanguageModelConfig
from lmjax.objectives.masked_lm import MaskedLMConfig
from lmjax.objectives.replaced_token import ReplacedTokenConfig
from lmjax.objectives.span_corruption import SpanCorruptionConfig
from lmjax.objectives.vector_configs import GloveConfig, SpectralConfig, Word2VecConfig
from lmjax.pretrained.loading import load
from lmjax.pretrained.model import Encoded, Model
from lmjax.runs.apply import EmbedConfig, EvaluateConfig, PredictConfig, embed, evaluate, predict
from lmjax.runs.corpus import CorpusConfig, DataConfig
from lmjax.runs.export import ExportConfig, export
from lmjax.runs.finetune_config import FinetuneConfig
from lmjax.runs.generate import GenerateConfig, generate
from lmjax.runs.inspect import InspectConfig, inspect
from lmjax.runs.neighbors import NeighborsConfig, neighbors
from lmjax.runs.plan import PlanConfig, plan
from lmjax.runs.prepare import PrepareConfig, prepare
from lmjax.runs.presets import override, preset
from lmjax.runs.pretrain import pretrain
from lmjax.runs.pretrain_config import PretrainConfig
from lmjax.runs.probe import ProbeConfig, probe
from lmjax.runs.suites import SweepConfig, finetune, sweep
from lmjax.tasks.custom import CustomTask
from lmjax.text.training import TokenizerConfig
from lmjax.text.word_tokenizer import VocabularyConfig
from lmjax.training.config import TrainConfig
from lmjax.vectors.search import WordVectors


def run(config: object) -> Any:
    """Does what the config's command does. Gives a dict, or for `predict` and `generate` an iterator of them."""
    match config:
        case PlanConfig():
            return plan(config)
        case PrepareConfig():
            return prepare(config)
        case PretrainConfig():
            return pretrain(config)
        case SweepConfig():
            return sweep(config)
        case InspectConfig():
            return inspect(config)
        case FinetuneConfig():
            return finetune(config)
        case EvaluateConfig():
            return evaluate(config)
        case PredictConfig():
            return predict(config)
        case EmbedConfig():
            return embed(config)
        case GenerateConfig():
            return generate(config)
        case NeighborsConfig():
            return neighbors(config)
        case ProbeConfig():
            return probe(config)
        case ExportConfig():
            return export(config)
    raise UserError(f"lmjax.run takes a command's config, not {config!r:.60}.")
