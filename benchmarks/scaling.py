"""Estimates how training would scale on a TPU pod, from a step's arithmetic and gradient size.

Usage: python -m benchmarks.scaling CONFIG [SOURCE]
"""

import math
import sys
from unittest import mock

import jax
import jax.numpy as jnp

from benchmarks.arithmetic import training_flops
from dialogue_jax.config import settings_of
from dialogue_jax.training.setup import prepare, training_plan
from dialogue_jax.training.step import TrainStep
from input_pipeline.batching.plan import ONE_DEVICE

# A TPU v5e: bfloat16 FLOP a second, and bytes a second over one link in one direction.
PEAK, LINK = 197e12, 50e9
SHARE_OF_PEAK, HOP_SECONDS = 0.3, 1e-6  # assumptions
_SAMPLED_STEPS = 16


def main(config: str, source: str = "") -> None:
    settings, corpus, preprocessor, model = prepare(settings_of(config, {"data.source": source}))
    plan = training_plan(corpus.examples("train", preprocessor), model, settings.train, ONE_DEVICE)
    step = TrainStep(model, settings.train, jnp.float32)
    params = jax.eval_shape(step.initial_state, plan.lay_out(0)[0]).params
    with mock.patch.object(jax, "default_backend", lambda: "tpu"):  # the layers' choice of form
        counts = [training_flops(model, params, plan.lay_out(n)) for n in range(_SAMPLED_STEPS)]
    work, gradient = sum(counts) / len(counts), 4 * sum(x.size for x in jax.tree.leaves(params))
    print(f"{work / 1e9:.0f} GFLOP a step on each chip, and a gradient of {gradient / 1e6:.0f} MB")
    computing = work / (SHARE_OF_PEAK * PEAK)
    for chips in (1, 8, 64, 256):
        # An all-reduce sends the gradient twice, less a chip's own part, over two links.
        summing = gradient * (1 - 1 / chips) / LINK + 4 * (math.sqrt(chips) - 1) * HOP_SECONDS
        speed_up = chips * computing / (computing + summing)
        print(f"{chips:>3} chips: {1e3 * (computing + summing):.1f} ms a step, {speed_up:.0f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
