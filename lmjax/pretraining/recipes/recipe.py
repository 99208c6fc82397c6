"""The steps that every pretraining run takes: find the text, get a tokenizer, build the objective, train and save."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from lmjax.common.arrays import DTypeName, Params
from lmjax.common.errors import require
from lmjax.inference.loading import load_model
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.io.buckets import is_remote
from lmjax.models.weights import fingerprint_weights
from lmjax.pretraining.sources import Sources, find_sources
from lmjax.pretraining.text_corpus import TextCorpus
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.workdir.run_folder import Workdir, open_workdir


@dataclass(frozen=True)
class PreparedRun:
    """A run whose text is tokenized, so that its first step can be taken."""

    objective: Any
    """The source of the initial weights, the batches and the loss, which the trainer takes."""
    description: ModelDescription
    tokenizer: Tokenizer
    data_report: dict[str, Any]
    """What the run's result says of its text."""


class CachedCorpus(NamedTuple):
    """What the cache holds of a run's text, once a machine has tokenized its part."""

    is_complete: bool
    num_tokens: int | None
    """It is known once every part is done, unless the cache is in a bucket."""
    cache: str


class Recipe(ABC):
    """Pretrains one kind of encoder, as a `PretrainConfig` says. Nothing is read until it is needed."""

    split_paragraphs: ClassVar[bool] = False
    """Whether each paragraph is a document of its own."""
    hold_out: ClassVar[bool] = True
    """Whether a part of the training text is set aside for evaluation, unless `data.eval` is given."""

    def __init__(self, config: Any) -> None:
        self.config = config

    def pretrain(self) -> dict[str, Any]:
        """Starts or resumes the run in the config's workdir, and returns its result."""
        self.check_config()
        with self.open_workdir() as workdir:
            if result := workdir.result:
                return result
            run = self.prepare_run(workdir.tokenizer or self.make_tokenizer())
            weights, result = self.train(run, workdir)
            return workdir.finish(result | run.data_report, run.description, run.tokenizer, weights)

    @abstractmethod
    def check_config(self) -> None:
        """Raises a `UserError` for settings that this recipe cannot honour on this machine's devices."""

    @abstractmethod
    def make_tokenizer(self) -> Tokenizer:
        """Returns the model's tokenizer, which is trained on the corpus unless the config supplies one."""

    @abstractmethod
    def prepare_run(self, tokenizer: Tokenizer) -> PreparedRun:
        """Tokenizes the corpora and builds the objective."""

    @abstractmethod
    def abstract_objective(self, dtype: DTypeName, devices: int) -> Any:
        """Returns the run's objective on random text, for compiling or timing a step without reading the corpus."""

    def train(self, run: PreparedRun, workdir: Workdir) -> tuple[Params, dict[str, Any]]:
        """Returns the weights to save, and the metrics of training."""
        params, metrics = workdir.train(run.objective, self.config.train, run.description, run.tokenizer)
        return run.objective.final_weights(params), metrics

    def cache_corpus(self, part: int, parts: int) -> CachedCorpus:
        """Tokenizes one machine's part of the corpora into the cache."""
        corpora = self.corpus_tokenizers()
        done = [corpus.tokenize_part(tokenizer, part, parts) for corpus, tokenizer in corpora]
        num_tokens = None
        if all(done) and not is_remote(self.config.data.cache):
            num_tokens = sum(len(corpus.tokenize(tokenizer).stream) for corpus, tokenizer in corpora)
        first_corpus, _ = corpora[0]
        return CachedCorpus(all(done), num_tokens, first_corpus.cache.shared)

    def corpus_tokenizers(self) -> list[tuple[TextCorpus, Tokenizer]]:
        """Returns each corpus that the run reads, with the tokenizer by which it is cached."""
        tokenizer = self.make_tokenizer()
        return [(corpus, tokenizer) for corpus in self.sources.corpora]

    def open_workdir(self) -> AbstractContextManager[Workdir]:
        """Opens the run's folder, or raises a `UserError` if that holds a run with other settings or inputs."""
        hashes = self.content_hashes()
        return open_workdir(
            self.config.run_folder, self.config, hashes, may_change=["data.cache"], data=self.data_record()
        )

    def content_hashes(self) -> dict[str, str | None]:
        """Returns a hash of what each setting names, by which a resumed run notices that its inputs have changed."""
        hashes = self.data_hashes() | {"init": None}
        if self.init_model:
            hashes["init"] = fingerprint_weights(self.init_model.weights)
        return hashes | self.config.objective.content_hashes()

    def data_hashes(self) -> dict[str, str | None]:
        """Returns a hash of the files of each setting in the `data` section."""
        return self.sources.content_hashes

    def data_record(self) -> dict[str, Any]:
        """Returns the "data" entry of run.json, which says how the text was read and split."""
        return self.sources.data_record

    @cached_property
    def sources(self) -> Sources:
        """The corpora for training and evaluation."""
        return find_sources(self.config, split_paragraphs=self.split_paragraphs, hold_out=self.hold_out)

    @cached_property
    def init_model(self) -> Model | None:
        """The model that the config's `init` names, if it names one."""
        if not self.config.init:
            return None
        model = load_model(self.config.init, "init")
        self.check_init(model)
        return model

    def check_init(self, model: Model) -> None:
        """Raises a `UserError` if the run cannot go on from this model."""
        expected = self.config.objective.SECTION_TYPES["model"]
        require(
            isinstance(model.config, expected),
            f"`init={self.config.init}` holds {model.config.noun}. This config takes {expected.noun}.",
        )

    @property
    def init_weights(self) -> Params:
        """The weights of the `init` model, or none."""
        if self.init_model is None:
            return {}
        return self.init_model.weights
