"""Tokens a second that one process cuts into rows, masks and puts on a device, in each phase of a preset's run.

python scripts/input_speed.py --data=FOLDER [--config=bert_large]
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import lmjax
from lmjax.commands.process import set_up
from lmjax.pretraining.recipes.catalog import recipe_for
from lmjax.training.stepper_choice import make_stepper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--config", default="bert_large")
    options = parser.parse_args()
    set_up()
    config = lmjax.preset(options.config, {"data.train": str(options.data / "wikipedia")})
    recipe = recipe_for(config)
    objective = recipe.prepare_run(recipe.make_tokenizer()).objective
    stepper = make_stepper(objective, config.train)
    for progress in (0.0, 1.0):
        speeds = []
        for turn in range(5):
            start = time.perf_counter()
            tokens = sum(stepper.load_batch(20 * turn + step, progress)[1] for step in range(20))
            speeds.append(round(tokens / (time.perf_counter() - start)))
        figures = {"tokens_per_second": statistics.median(speeds), "range": [min(speeds), max(speeds)]}
        print(json.dumps({"rows": config.train.batch, "length": config.data.length_at(progress), **figures}))


if __name__ == "__main__":
    main()
