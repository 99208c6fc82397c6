"""What every kind of pretraining starts from: its texts, and perhaps a model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Self

from lmjax.errors import require
from lmjax.models.encoders import NOUNS, EncoderConfig
from lmjax.models.weights import fingerprint_weights
from lmjax.pretrained.loading import load_model
from lmjax.pretrained.model import Model
from lmjax.runs.corpus import DataConfig, Text
from lmjax.runs.pretrain_config import PretrainConfig
from lmjax.runs.workdir import Workdir, open_workdir


def initial_model(config: PretrainConfig, kind: type[EncoderConfig]) -> Model | None:
    start = load_model(config.init, "--init") if config.init else None
    found = type(start.config) if start else kind
    require(found is kind, f"--init={config.init} holds {NOUNS[found]}. This config takes {NOUNS[kind]}.")
    return start


class Sources(NamedTuple):
    text: Text
    held_out: Text | None
    start: Model | None

    @classmethod
    def of(cls, config: PretrainConfig, kind: type[EncoderConfig], paragraphs: bool = False) -> Self:
        data, workers = config.data, config.train.threads
        text = Text(data.train, "--data.train", data, paragraphs, workers)
        held_out = Text(data.eval, "--data.eval", data, paragraphs, workers) if data.eval else None
        return cls(text, held_out, initial_model(config, kind))

    @property
    def texts(self) -> list[Text]:
        return [self.text, self.held_out] if self.held_out else [self.text]

    def apart(self, data: DataConfig) -> tuple[list[Text], list[Text]]:
        """The corpora to learn from and those to score. With a temperature, each entry of the flags is one."""

        def each(patterns: Sequence[str], flag: str) -> list[Text]:
            return [Text([pattern], flag, data, workers=self.text.workers) for pattern in patterns]

        if data.temperature is None:
            return self.texts[:1], self.texts[1:]
        return each(data.train, "--data.train"), each(data.eval, "--data.eval")

    def open(self, config: PretrainConfig, **more: str | None) -> AbstractContextManager[Workdir]:
        """The run's folder. `more` are the hashes of other files that the run reads."""
        contents = {
            "data.train": self.text.contents,
            "data.eval": self.held_out.contents if self.held_out else None,
            "init": fingerprint_weights(self.start.weights) if self.start else None,
            "objective": type(config.objective).__name__,
        }
        return open_workdir(config.workdir or "runs/pretrain", config, contents | more, free=["data.cache"])
