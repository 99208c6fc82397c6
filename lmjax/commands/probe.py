"""`lmjax probe`: asking a trained model what it knows. Each probe is a file in `lmjax/probes`."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.display.figures import PICTURE_SUFFIXES
from lmjax.io.outputs import output_file, output_path
from lmjax.probes import cloze, grammar, heads, layers, syntax
from lmjax.probes.config import SAMPLE_FIELDS, Probe, ProbeConfig
from lmjax.tokenizers.words import split_words

logger = logging.getLogger(__name__)

_PROBES = {
    "cloze": cloze.PROBE,
    "grammar": grammar.PROBE,
    "syntax": syntax.PROBE,
    "heads": heads.PROBE,
    "layers": layers.PROBE,
}


def probe(config: ProbeConfig) -> dict[str, Any]:
    """Returns the probe's scores, and under "picture" the file that shows them."""
    require(config.kind, f"Name the probe, as in `lmjax probe cloze`. Choose from: {', '.join(_PROBES)}.")
    chosen = _PROBES[str(config.kind)]
    _refuse_unused_fields(config, chosen)
    _check_values(config, chosen)

    if config.sentence is not None and chosen.run_on_sentence:
        picture = _picture_path(config, chosen.sentence_suffixes)
        result = chosen.run_on_sentence(config, picture)
    else:
        picture = _picture_path(config, PICTURE_SUFFIXES)
        result = chosen.run_on_data(config, picture)
    logger.info(f"The picture is {picture}.")
    return result | {"picture": str(picture)}


def _refuse_unused_fields(config: ProbeConfig, chosen: Probe) -> None:
    for field in dataclasses.fields(config):
        name = field.name
        is_set = getattr(config, name) != field.default
        if is_set and any(name in other.fields for other in _PROBES.values()):
            require(name in chosen.fields, f"`{name}` has no meaning for `probe {config.kind}`. Leave it out.")
            require(
                config.sentence is None or name not in SAMPLE_FIELDS, f"`{name}` is for `data`, not for `sentence`."
            )


def _check_values(config: ProbeConfig, chosen: Probe) -> None:
    formats = chosen.data_formats
    require(config.data_format in (None, *formats), f"`data_format` must be one of {', '.join(formats)}.")
    require(config.data or chosen.run_on_sentence, "`data` is missing. Give a file or a folder.")
    require(bool(config.data) == (config.sentence is None), "Give either `data` or `sentence`.")
    require(config.sentence is None or split_words(config.sentence), "`sentence` has no words.")
    require(config.sample is None or config.sample > 0, "`sample` must be positive.")
    require(config.max_words is None or config.max_words > 0, "`max_words` must be positive.")
    require(config.seed >= 0, "`seed` must be 0 or more.")


def _picture_path(config: ProbeConfig, suffixes: tuple[str, ...]) -> Path:
    """Returns the file to draw in. If `output` is a folder, that is the first name in it that is free."""
    path = output_path(config.output or f"runs/probe-{config.kind}")
    if path.is_dir() or not path.suffix:
        folder = path
        path = folder / f"{config.kind}{suffixes[0]}"
        number = 1
        while path.exists() and not config.overwrite:
            number += 1
            path = folder / f"{config.kind}-{number}{suffixes[0]}"
    require(path.suffix.lower() in suffixes, f"`output={path}` must be a folder, or end in {' or '.join(suffixes)}.")
    return output_file(path, config.overwrite)
