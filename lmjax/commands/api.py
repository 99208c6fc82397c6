"""The names that `lmjax` offers."""
# ruff: noqa: F401

from typing import Any

from lmjax.commands.demo import DemoConfig
from lmjax.commands.embed import EmbedConfig
from lmjax.commands.evaluate import EvaluateConfig
from lmjax.commands.export import ExportConfig
from lmjax.commands.generate import GenerateConfig
from lmjax.commands.inspect import InspectConfig
from lmjax.commands.neighbors import NeighborsConfig
from lmjax.commands.plan import PlanConfig
from lmjax.commands.predict import PredictConfig
from lmjax.commands.prepare import PrepareConfig
from lmjax.commands.probe import ProbeConfig
from lmjax.commands.registry import COMMANDS, find_command
from lmjax.common.arrays import Inputs
from lmjax.common.errors import RunError, Stopped, UserError
from lmjax.config.presets import override, preset
from lmjax.display.console import escape_log
from lmjax.finetuning.config import FinetuneConfig, SweepConfig
from lmjax.inference.loading import load
from lmjax.inference.model import Encoded, Model
from lmjax.io.limits import limited
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.elmo import ElmoConfig
from lmjax.models.static_encoder import VectorsConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.data_config import CorpusConfig, DataConfig
from lmjax.pretraining.objectives.bidirectional_lm import BidirectionalLMConfig
from lmjax.pretraining.objectives.causal_lm import CausalLMConfig
from lmjax.pretraining.objectives.custom import CustomObjective
from lmjax.pretraining.objectives.masked_lm import MaskedLMConfig
from lmjax.pretraining.objectives.replaced_token import ReplacedTokenConfig
from lmjax.pretraining.objectives.span_corruption import SpanCorruptionConfig
from lmjax.pretraining.objectives.vector_configs import GloveConfig, SpectralConfig, Word2VecConfig
from lmjax.tasks.custom import CustomTask
from lmjax.tokenizers.training import TokenizerConfig
from lmjax.tokenizers.word_tokenizer import VocabularyConfig
from lmjax.training.config import TrainConfig
from lmjax.word_vectors.search import WordVectors

escape_log()


def run(config: object) -> Any:
    """Does what the config's command does. Gives a dict, or for `predict` and `generate` an iterator of them."""
    commands = {kind: function for function, kind in map(find_command, COMMANDS)}
    for kind in type(config).__mro__:
        if kind in commands:
            return commands[kind](config)
    raise UserError(f"lmjax.run takes a command's config, not {config!r:.60}.")
