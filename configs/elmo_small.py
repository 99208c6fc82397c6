"""The published small ELMo: 13.6M parameters, with 1,024 cells projected to 128 and one highway layer."""

import lmjax


def get_config():
    return lmjax.preset("elmo", {"model.cells": 1024, "model.projection": 128, "model.highways": 1})
