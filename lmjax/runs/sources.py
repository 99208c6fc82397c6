"""What every kind of pretraining starts from: its texts, and perhaps a model."""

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


class Sources(NamedTuple):
    text: Text
    held_out: Text | None
    start: Model | None

    @classmethod
    def of(cls, config: PretrainConfig, kind: type[EncoderConfig], paragraphs: bool = False) -> Self:
        data = config.data
        text = Text(data.train, "--data.train", data, paragraphs)
        held_out = Text(data.eval, "--data.eval", data, paragraphs) if data.eval else None
        start = load_model(config.init, "--init") if config.init else None
        found = type(start.config) if start else kind
        require(found is kind, f"--init={config.init} holds {NOUNS[found]}. This config takes {NOUNS[kind]}.")
        return cls(text, held_out, start)

    def apart(self, data: DataConfig) -> tuple[list[Text], list[Text]]:
        """The corpora to learn from and those to score. With a temperature, each entry of the flags is one."""
        if data.temperature is None:
            return [self.text], [self.held_out] if self.held_out else []
        return [Text([x], "--data.train", data) for x in data.train], [
            Text([x], "--data.eval", data) for x in data.eval
        ]

    def open(self, config: PretrainConfig, **more: str | None) -> AbstractContextManager[Workdir]:
        """The run's folder. `more` are the hashes of other files that the run reads."""
        contents = {
            "data.train": self.text.contents,
            "data.eval": self.held_out.contents if self.held_out else None,
            "init": fingerprint_weights(self.start.weights) if self.start else None,
        }
        return open_workdir(config.workdir or "runs/pretrain", config, contents | more, free=["data.cache"])
