"""Trains with batches grouped by size and with plainly shuffled ones, and compares perplexities."""

import argparse
import json
import math
import sys
import tempfile
from unittest import mock

import numpy as np

import dialogue_jax
from input_pipeline.batching.batch import FILLER
from input_pipeline.batching.plan import Plan


def deal_plainly(plan: Plan, group: np.ndarray, random: np.random.Generator) -> np.ndarray:
    fillers = (0, -len(group) % plan.size)
    return np.pad(random.permutation(group), fillers, constant_values=FILLER).reshape(-1, plan.size)


def perplexity(config: str, changes: dict) -> float:
    """The validation perplexity of a piece, after training."""
    with tempfile.TemporaryDirectory() as folder:
        return math.exp(dialogue_jax.train(config, folder, changes).best_loss)


def shuffled_perplexity(config: str, changes: dict) -> float:
    """The same, when each batch is a uniform sample of the examples."""
    train = dialogue_jax.get_config(config, changes).train
    # Either layout gives that. Loops over turns are quicker in one, and attention in the other.
    whole, singly = {"max_shapes": 1, "micro_batches": 1}, {"micro_batches": train.batch_size}
    layout = {f"train.{k}": v for k, v in (whole if train.neighbours > 1 else singly).items()}
    with mock.patch.multiple(Plan, _deal=deal_plainly, _mix=lambda _, parts: parts):
        return perplexity(config, changes | layout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--changes", type=json.loads, default={}, help="overrides, as JSON")
    parser.add_argument("--seeds", type=int, default=3)
    args, gaps = parser.parse_args(), []
    for seed in range(args.seeds):
        run = args.config, args.changes | {"train.seed": seed}
        grouped, shuffled = perplexity(*run), shuffled_perplexity(*run)
        print(f"Seed {seed}: {grouped:.1f} grouped, {shuffled:.1f} shuffled", file=sys.stderr)
        gaps.append(grouped / shuffled - 1)
    print(f"Grouping costs {np.mean(gaps):.1%} ({min(gaps):.1%} to {max(gaps):.1%})")


if __name__ == "__main__":
    main()
