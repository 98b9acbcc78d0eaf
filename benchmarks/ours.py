"""Times dialogue-jax on one piece of work, through the code that the commands run.

Like the baseline, it warms up, prints a line, and answers each line of input with a timed pass.
"""

import argparse
import contextlib
import json
import resource
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np

from benchmarks import workloads
from benchmarks.arithmetic import flops, matrix_rate, training_flops
from dialogue_jax import get_config, registry
from dialogue_jax.config import settings_of
from dialogue_jax.decoding.generator import Generator
from dialogue_jax.decoding.sampling import Sampling
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.hardware import backend, devices
from dialogue_jax.replying.responder import weights_for_replying
from dialogue_jax.training.setup import prepare, training_plan
from dialogue_jax.training.step import TrainStep
from input_pipeline.batching.feed import feed
from input_pipeline.batching.live import live_batch
from input_pipeline.batching.plan import Plan
from input_pipeline.tokens.examples import Examples

NEW_TOKENS = 20


def even_sample(plan: Plan, count: int, cost) -> list[int]:
    """Steps of the first epoch, with cheap and costly ones in proportion."""

    def of_group(channels: dict) -> float:
        sizes = {name: size.length for name, size in channels.items()}
        several = {"depth": "turns", "sections": "documents"}
        return cost(
            sizes | {k: channels[name].sequences for k, name in several.items() if name in channels}
        )

    costs = [of_group(shape.channels) for shape in plan.shapes]
    steps = sorted(
        range(plan.steps_per_epoch), key=lambda n: sum(costs[x.group] for x in plan.batch(n))
    )
    return [steps[int((n + 0.5) * len(steps) / count)] for n in range(count)]


class Training:
    """A pass of training steps, with their input pipeline."""

    def __init__(self, model, step: TrainStep, state, plan: Plan, count: int) -> None:
        self.model, self.step, self.state, self.plan = model, step, state, plan
        self.steps = even_sample(plan, count, model.cost)

    def __call__(self) -> dict:
        waited, previous = 0.0, None
        with contextlib.closing(feed(self.plan, self.steps)) as fed:
            for number in self.steps:
                asked = time.perf_counter()
                batches = next(fed)
                waited += time.perf_counter() - asked
                self.state, report = self.step(self.state, batches, number, 1e-4)
                jax.block_until_ready(previous)  # a step behind, as in training
                previous = report
        jax.block_until_ready(self.state)
        return {"examples": sum(map(self.plan.count, self.steps)), "waited": waited}

    def work(self) -> dict:
        batches = [batch for number in self.steps for batch in self.plan.lay_out(number)]
        texts = [getattr(x, name) for x in batches for name in self.plan.shapes[0].channels]
        real, packed = np.sum([(text.real.sum(), text.ids.size) for text in texts], axis=0)
        count = training_flops(self.model, self.state.params, batches)
        return {"flops": count, "padding": 1 - real / packed}


class Decoding:
    """A pass of decoding in batches."""

    def __init__(self, model, weights, settings, examples: Examples, count: int) -> None:
        self.writer = Writer(model, weights, settings)
        self.plan = self.writer.plan(examples)
        self.steps = even_sample(self.plan, count, model.cost)
        plain = jax.jit(lambda *x: Generator(model, settings)(*x, Sampling.of(settings)))
        self.flops_of = partial(flops, plain, weights, iterations=NEW_TOKENS)

    def __call__(self) -> dict:
        jax.block_until_ready([self.writer.write(batch) for batch in self._batches()])
        return {"examples": sum(map(self.plan.count, self.steps))}

    def work(self) -> dict:
        return {"flops": sum(map(self.flops_of, self._batches()))}

    def _batches(self):
        return (batch for number in self.steps for batch in self.plan.lay_out(number))


class Replying:
    """A pass of replies to one request at a time."""

    def __init__(self, writer: Writer, examples: Examples, count: int) -> None:
        self.writer = writer
        self.examples = [
            examples[[row]] for row in np.linspace(0, len(examples) - 1, count, dtype=int)
        ]

    def __call__(self) -> dict:
        return {"examples": sum(len(self.writer(example)) for example in self.examples)}

    def work(self) -> dict:
        """Goes on warming up, until each bucketed shape has been compiled."""
        while jax.default_backend() == "cpu" and not self.writer.settle():
            self.writer(self.examples[0])  # the first few replies compile nothing
        for example in self.examples:
            self.writer.settle()
            self.writer(example)
        self.writer.settle()
        return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("task", choices=["workload", "train", "decode"])
    parser.add_argument("workload", type=Path)
    parser.add_argument("--changes", type=json.loads, default={}, help="overrides, as JSON")
    parser.add_argument("--t5", choices=workloads.FLAN_T5, help="in the shape of this Flan-T5")
    for name, default in {"batch": 64, "steps": 12, "stretch": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    backend.set_up()
    config = get_config(args.config, args.changes | {"train.batch_size": args.batch})
    config.data.document_tokens *= args.stretch
    settings, corpus, preprocessor, model = prepare(settings_of(config))
    dtype, section = backend.compute_dtype(settings.precision), settings.model
    if args.t5:
        section = section | workloads.FLAN_T5[args.t5] | {"pretrained": "random"}
        model = registry.build_model(section, workloads.T5_VOCAB)
    examples = corpus.examples("train", preprocessor)
    examples = workloads.stretched(examples, args.stretch) if args.stretch > 1 else examples
    if args.task == "workload":
        if args.t5:
            rows = np.linspace(0, len(examples) - 1, args.batch * args.steps, dtype=int)
            workloads.write_prompts(examples[rows], section, args.workload)
        else:
            workloads.write_conversations(examples, args.workload)
        limits = {"vocab": model.vocab_size, "max-document-tokens": settings.data.document_tokens}
        machine = {"matrix_rate": matrix_rate(dtype), "dtype": dtype.name}
        machine["machine"] = f"{jax.devices()[0].device_kind}, JAX {jax.__version__}"
        print(json.dumps(section | limits | machine))
        return

    step, started = TrainStep(model, settings.train, dtype), time.perf_counter()
    state = step.initial_state(live_batch(examples[:1], (*model.reads, "reply")))
    lengths = {"min_length": NEW_TOKENS, "max_length": NEW_TOKENS, "batch_size": args.batch}
    if args.task == "train":
        plan = training_plan(examples, model, settings.train, devices.topology())
        task = Training(model, step, state, plan, args.steps)
    else:
        weights = weights_for_replying(state.params, settings.precision)
        writing = model, weights, settings.decode.but(**lengths)
        if args.batch == 1:
            task = Replying(Writer(*writing), examples, args.steps)
        else:
            task = Decoding(*writing, examples, args.steps)
    del state  # training gives its buffers away, and decoding needs no optimiser
    task()
    warm_up = time.perf_counter() - started
    print(json.dumps(task.work() | {"warm_up": warm_up}), flush=True)
    for _ in sys.stdin:
        started, result = time.perf_counter(), task()
        result["seconds"] = time.perf_counter() - started
        result["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
