"""Times dialogue-jax on one piece of work, through the code that the commands run.

It prints one JSON line, as the baseline does.
"""

import argparse
import contextlib
import json
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from dialogue_jax import backend, devices, get_config
from dialogue_jax.config import settings_of
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.training.setup import prepare, training_plan
from dialogue_jax.training.step import TrainStep
from input_pipeline.examples import Examples
from input_pipeline.feed import feed
from input_pipeline.layout import FILLER
from input_pipeline.live import live_batch
from input_pipeline.prepare import PreparedCorpus

NEW_TOKENS = 20


def write_workload(examples: Examples, path: Path) -> None:
    """The same conversations, with the same ids, for the baseline."""
    split = examples.split
    documents = np.split(split.documents, split.conversations.offsets[1:-1])
    with path.open("w") as file:
        for turns, shown in zip(split.conversations, documents, strict=True):
            ids = [[examples.tokens[t][:-1].tolist() for t in texts] for texts in (turns, shown)]
            print(json.dumps({"turns": ids[0], "documents": ids[1]}), file=file)


def timed(work: Callable[[], int]) -> dict[str, float]:
    """`work` gives the number of real examples. Its first pass compiles every shape that it has."""
    times = [time.perf_counter()]
    for _ in range(2):
        examples = work()
        times.append(time.perf_counter())
    first, second = np.diff(times)
    return {"examples_per_second": examples / second, "warm_up_seconds": first - second}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("task", choices=["workload", "train", "decode"])
    parser.add_argument("workload", type=Path)
    parser.add_argument("--source", default="")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=12)
    args = parser.parse_args()

    backend.set_up()
    changes = {"data.source": args.source, "train.batch_size": args.batch}
    settings = settings_of(get_config(args.config, changes))
    corpus, dtype = PreparedCorpus(settings.data), backend.compute_dtype(settings.precision)
    encoder, model = prepare(settings, corpus)
    examples = corpus.examples("train", encoder)
    if args.task == "workload":
        write_workload(examples, args.workload)
        print(json.dumps(settings.model | {"vocab": model.vocab_size}))
        return

    step = TrainStep(model, settings.train, dtype)
    state = step.initial_state(live_batch(examples[:1], (*model.reads, "reply")))
    plan = training_plan(examples, model, settings.train, devices.at_hand())

    def train() -> int:
        nonlocal state
        count, previous = 0, None
        with contextlib.closing(feed(plan, range(args.steps))) as steps:
            for number, batches in enumerate(steps):
                state, report = step(state, batches, number, 1e-4)
                jax.block_until_ready(previous)  # a step behind, as in training
                previous = report
                count += sum((batch.examples != FILLER).sum() for batch in batches)
        jax.block_until_ready(state)
        return count

    exactly = settings.decode.but(
        min_length=NEW_TOKENS, max_length=NEW_TOKENS, batch_size=args.batch
    )
    writer = Writer(model, step.weights(state.params), exactly)
    decoding_plan = writer.plan(examples) if args.task == "decode" and args.batch > 1 else None

    def decode() -> int:
        if decoding_plan is None:
            rows = np.linspace(0, len(examples) - 1, args.steps, dtype=int)
            return sum(len(writer(examples[[row]])) for row in rows)
        batches = [batch for n in range(args.steps) for batch in decoding_plan.lay_out(n)]
        jax.block_until_ready([writer.write(batch) for batch in batches])
        return sum((batch.examples != FILLER).sum() for batch in batches)

    result = timed(train if args.task == "train" else decode)
    print(json.dumps(result | {"dtype": dtype.name, "jax": jax.__version__}))


if __name__ == "__main__":
    main()
