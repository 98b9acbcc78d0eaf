"""Trains and scores both models for test_hosts.py, on whatever devices it is started with."""

import argparse
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import dialogue_jax
from dialogue_jax import hosts
from dialogue_jax.training.step import TrainStep

SETTINGS = {
    "model.dropout": 0.0,
    "precision": "float32",
    "train.batch_size": 14,  # four devices get unequal shares
    "train.clip_norm": 0.0,
    "train.weight_decay": 0.0,
    "train.max_shapes": 1,
    "train.steps": 20,
    "train.log_every": 1,
    "decode.max_length": 8,
}


def saving_the_first_gradient(path):
    """Adam's first moment after one step is a tenth of it."""
    take_step = TrainStep.__call__

    def step(self, state, batches, number, rate):
        state, report = take_step(self, state, batches, number, rate)
        if number == 0 and hosts.is_leader():
            np.save(path, 10 * np.concatenate(jax.tree.leaves(state.optimizer[-1].mu), None))
        return state, report

    return mock.patch.object(TrainStep, "__call__", step)


def work(source, folder, parallels):
    for model in ("bctce", "hat"):
        for parallel in parallels:
            run = folder / f"{model}-{parallel}"
            changes = SETTINGS | {"data.source": source, "train.parallel": parallel}
            with saving_the_first_gradient(run / "gradient.npy"):
                dialogue_jax.train(dialogue_jax.get_config(f"{model}:custom,tiny", changes), run)
            dialogue_jax.evaluate(run, limit=13, meteor=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("paths", type=Path, nargs=2)
    parser.add_argument("parallels", nargs="+")
    parser.add_argument("--coordinator")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--process-id", type=int)
    given = parser.parse_args()
    if given.coordinator:
        hosts.join(given.coordinator, given.processes, given.process_id)
    work(*given.paths, given.parallels)
