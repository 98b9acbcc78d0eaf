"""Runs dialogue-jax and its peers in turn, and prints their rates side by side."""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from benchmarks.table import HEADER, costs, rates
from benchmarks.workloads import FLAN_T5
from dialogue_jax.evaluation.tables import format_table
from dialogue_jax.papers import find_paper


class Sample(NamedTuple):
    """The examples that are timed."""

    corpus: str
    batches: int
    batch_size: int


SAMPLES = {
    "bctce": Sample("cmu_dog", 3, 64),
    "hat": Sample("dailydialog", 8, 64),
    "t5": Sample("cmu_dog", 6, 16),
}
# Fine-tuning, with inputs as long as the pretrained recipe's and with nothing frozen.
T5_CHANGES = {
    "data.history_turns": 3,
    "data.document_tokens": 192,
    "model.dropout": 0.1,
    "train.micro_batches": 1,
    "train.max_shapes": 2,
    "train.clip_norm": 1.0,
}
ARCHIVES = {
    "cmu_dog": "cmu_dog.tar.gz",
    "dailydialog": "ijcnlp_dailydialog.zip",
    "empathetic_dialogues": "empatheticdialogues.tar.gz",
}
WORK = {"train": "train", "decode": "decode", "beam": "decode", "reply": "decode"}
VARIANTS = {
    "bfloat16": ["--dtype=bfloat16"],
    "float32": ["--dtype=float32"],
    "bfloat16,compiled": ["--dtype=bfloat16", "--compile"],
    "float32,compiled": ["--dtype=float32", "--compile"],
}
# What dialogue-jax sets for itself, given to both sides, which must also share a GPU's memory.
ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "-1", "MALLOC_ARENA_MAX": "1"}
ENVIRONMENT |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
TORCH_BASELINE = Path(__file__).with_name("torch_baseline.py")
TRANSFORMERS_BASELINE = Path(__file__).with_name("transformers_baseline.py")
QUICK = {
    "length": 1 / 6,
    "rounds": 2,
    "models": ["bctce", "hat", "t5"],
    "work": ["train", "decode", "reply"],
}
_SINGLE_REPLIES = 32


class Side:
    """A process that warms up, and then times a pass when it is asked to."""

    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    @cached_property
    def facts(self) -> dict:
        """What it says when it has warmed up."""
        return self._read()

    def time(self) -> dict:
        _ = self.facts
        print(file=self._process.stdin, flush=True)
        return self._read()

    def _read(self) -> dict:
        return json.loads(self._process.stdout.readline() or sys.exit("that command failed"))


@contextlib.contextmanager
def started(*command: object) -> Iterator[Side]:
    words = [str(word) for word in command]
    print(" ".join(words), file=sys.stderr)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=os.environ | ENVIRONMENT, **pipes) as process:
        yield Side(process)


class Contest:
    """Starts our side or the peer's, for one of `SAMPLES`, on the same corpus at the same sizes."""

    def __init__(self, name: str, args: argparse.Namespace, folder: Path) -> None:
        self.name, self._args, self._workload = name, args, folder / f"{name}.jsonl"
        self._corpus, _, source = (args.corpus or SAMPLES[name].corpus).partition("=")
        self._source = source or (
            str(args.corpora / ARCHIVES[self._corpus]) if args.corpora else ""
        )
        with self.ours(name, "workload") as side:
            self.sizes = side.facts

    def ours(self, model: str, work: str, beam: int = 1) -> contextlib.AbstractContextManager[Side]:
        args, options = self._args, [*self._amount(work), f"--stretch={self._args.stretch}"]
        changes = {"data.source": self._source, "data.dir": args.data_dir, "decode.beam_size": beam}
        config = f"{model}:{self._corpus}" + (",small" if args.small else "")
        if model == "t5":
            config, changes = f"transformer:{self._corpus}", changes | T5_CHANGES
            options.append(f"--t5={args.t5}")
        options.append(f"--changes={json.dumps(changes | args.changes)}")
        task = WORK.get(work, work)
        return started(args.python, "-m", "benchmarks.ours", config, task, self._workload, *options)

    def theirs(self, variant: str, work: str) -> contextlib.AbstractContextManager[Side]:
        python, (batch, steps) = self._args.torch_python, self._amount(work)
        if self.name == "t5":
            return started(python, TRANSFORMERS_BASELINE, self._workload, batch, *VARIANTS[variant])
        keys = ("width", "layers", "vocab", "max-document-tokens")
        options = [
            *(f"--{key}={self.sizes[key]}" for key in keys),
            batch,
            steps,
            *VARIANTS[variant],
        ]
        return started(python, TORCH_BASELINE, self.name, WORK[work], self._workload, *options)

    def _amount(self, work: str) -> tuple[str, str]:
        _, batches, size = SAMPLES[self.name]
        size, batches = (
            (1, _SINGLE_REPLIES) if work == "reply" else (self._args.batch or size, batches)
        )
        return f"--batch={size}", f"--steps={math.ceil(batches * self._args.length)}"


def compare(contest: Contest, work: str, args: argparse.Namespace) -> Iterator[list[str]]:
    """Each chosen model against the contest's peer; a beam against our own greedy decoding."""
    models = [contest.name] if args.quick and work != "train" else models_of(contest.name)
    models = [model for model in models if model in args.models]
    variant = fastest_variant(contest, work, args) if models and work != "beam" else None
    with contest.theirs(variant, work) if variant else contextlib.nullcontext() as pytorch:
        for model in models:
            with (
                contextlib.nullcontext(pytorch)
                if pytorch
                else contest.ours(model, work) as baseline,
                contest.ours(model, work, beam=5 if work == "beam" else 1) as side,
            ):
                facts, _ = side.facts, baseline.facts  # neither is timed while the other warms up
                # Speed drifts, so the sides alternate.
                rounds = [(side.time(), baseline.time()) for _ in range(args.rounds)]
            name = f"{model} {work} / {f'PyTorch {variant}' if pytorch else 'greedy'}"
            yield [name, *rates(rounds), *costs(rounds, facts, contest.sizes["matrix_rate"])]


def fastest_variant(contest: Contest, work: str, args: argparse.Namespace) -> str:
    """The best way to run the peer, of those asked for or else of those that suit the machine."""

    def seconds(variant: str) -> float:
        with contest.theirs(variant, work) as side:
            return side.time()["seconds"]

    dtype = contest.sizes["dtype"]
    suited = [dtype] if args.quick else [x for x in VARIANTS if x.startswith((dtype, "float32"))]
    variants = args.variants or suited
    if contest.name != "bctce":  # the only baseline that can be compiled
        variants = list({variant.removesuffix(",compiled") for variant in variants})
    return min(variants, key=seconds) if len(variants) > 1 else variants[0]


def models_of(contest: str) -> list[str]:
    if contest == "t5":
        return [contest]
    return [name for name in find_paper(contest).rows if "," not in name]


def options(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    option, models = parser.add_argument, [model for name in SAMPLES for model in models_of(name)]
    option("--models", nargs="*", choices=models, default=["bctce", "hat", "hran", "hred", "t5"])
    option("--work", nargs="+", choices=WORK, default=list(WORK))
    option("--variants", nargs="+", choices=VARIANTS, help="of PyTorch, to choose among")
    option("--rounds", type=int, default=3)
    option("--length", type=float, default=1, help="scales the batches in a round")
    option("--small", action="store_true", help="in place of the papers' sizes")
    option("--t5", choices=FLAN_T5, default="small", help="the Flan-T5 whose shape is trained")
    option("--batch", type=int, help="in place of 64, or of 16 for t5")
    option("--changes", type=json.loads, default={}, help="overrides for our side, as JSON")
    option("--stretch", type=int, default=1, help="makes each document so many times as long")
    option("--corpus", help="in place of the paper's: NAME, or NAME=PATH")
    option("--data-dir", default="", help="holds prepared data, so that TensorFlow is not needed")
    option("--python", default=sys.executable, help="one that has dialogue-jax")
    option("--torch-python", default=sys.executable, help="one that has PyTorch")
    option(
        "--corpora",
        type=Path,
        default=os.environ.get("DIALOGUE_JAX_CORPORA"),
        help="a folder of the corpora's archives, in place of downloading them",
    )
    return parser


def measured_rows(args: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    for name in (name for name in SAMPLES if set(models_of(name)) & set(args.models)):
        contest = Contest(name, args, folder)
        for work in (work for work in args.work if work == "train" or name != "t5"):
            yield from compare(contest, work, args)
    if args.run:  # last, since a child process starts with the peak memory of its parent
        from benchmarks.replies import beside_ctranslate2  # nothing else needs that library

        yield from beside_ctranslate2(args.run, args.length, args.rounds, folder)


def main() -> None:
    parser, rows = options(__doc__), [HEADER]
    parser.add_argument("--run", help="a pretrained `transformer`, to time beside CTranslate2")
    parser.add_argument("--quick", action="store_true", help="few batches, and fewer rows")
    parser.set_defaults(**QUICK if parser.parse_args().quick else {})  # other options still count
    with tempfile.TemporaryDirectory() as folder:
        for row in measured_rows(parser.parse_args(), Path(folder)):
            print(*row, sep=" | ", file=sys.stderr)
            rows.append(row + [""] * (len(HEADER) - len(row)))
    print(format_table(rows))


if __name__ == "__main__":
    main()
