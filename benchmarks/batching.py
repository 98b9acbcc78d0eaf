"""Trains with plainly shuffled batches, to see what grouping by size costs in quality.

It takes the options of `dialogue-jax train`.
"""

import sys
from unittest import mock

import numpy as np

from dialogue_jax.cli.main import main
from input_pipeline.batching.batch import FILLER
from input_pipeline.batching.plan import Plan


def deal_plainly(plan: Plan, group: np.ndarray, random: np.random.Generator) -> np.ndarray:
    fillers = (0, -len(group) % plan.size)
    return np.pad(random.permutation(group), fillers, constant_values=FILLER).reshape(-1, plan.size)


if __name__ == "__main__":
    with mock.patch.object(Plan, "_deal", deal_plainly):
        sys.exit(main(["train", *sys.argv[1:], "--config.train.max_shapes=1"]))
