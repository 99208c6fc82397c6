"""The names that `lmjax` offers."""
# ruff: noqa: F401

from typing import Any

from lmjax.arrays import Inputs
from lmjax.console import escape_log
from lmjax.errors import RunError, Stopped, UserError
from lmjax.limits import limited
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.elmo import ElmoConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.vectors import VectorsConfig
from lmjax.objectives.causal_lm import CausalLMConfig
from lmjax.objectives.custom import CustomObjective
from lmjax.objectives.language_model import BidirectionalLMConfig
from lmjax.objectives.masked_lm import MaskedLMConfig
from lmjax.objectives.replaced_token import ReplacedTokenConfig
from lmjax.objectives.span_corruption import SpanCorruptionConfig
from lmjax.objectives.vector_configs import GloveConfig, SpectralConfig, Word2VecConfig
from lmjax.pretrained.loading import load
from lmjax.pretrained.model import Encoded, Model
from lmjax.runs.apply import EvaluateConfig, PredictConfig
from lmjax.runs.commands import COMMANDS, find_command
from lmjax.runs.corpus import CorpusConfig, DataConfig
from lmjax.runs.demo import DemoConfig
from lmjax.runs.embed import EmbedConfig
from lmjax.runs.export import ExportConfig
from lmjax.runs.finetune_config import FinetuneConfig
from lmjax.runs.generate import GenerateConfig
from lmjax.runs.inspect import InspectConfig
from lmjax.runs.neighbors import NeighborsConfig
from lmjax.runs.plan import PlanConfig
from lmjax.runs.prepare import PrepareConfig
from lmjax.runs.presets import override, preset
from lmjax.runs.pretrain_config import PretrainConfig
from lmjax.runs.probe import ProbeConfig
from lmjax.runs.suites import SweepConfig
from lmjax.tasks.custom import CustomTask
from lmjax.text.training import TokenizerConfig
from lmjax.text.word_tokenizer import VocabularyConfig
from lmjax.training.config import TrainConfig
from lmjax.vectors.search import WordVectors

escape_log()


def run(config: object) -> Any:
    """Does what the config's command does. Gives a dict, or for `predict` and `generate` an iterator of them."""
    commands = {kind: function for function, kind in map(find_command, COMMANDS)}
    for kind in type(config).__mro__:
        if kind in commands:
            return commands[kind](config)
    raise UserError(f"lmjax.run takes a command's config, not {config!r:.60}.")
