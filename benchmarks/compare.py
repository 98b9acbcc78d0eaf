"""Runs dialogue-jax and the PyTorch baseline in turn, and prints their rates side by side."""

import argparse
import contextlib
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from dialogue_jax import registry
from dialogue_jax.evaluation.tables import format_table

# Each paper's corpus, and how many batches of it are timed.
PAPERS = {"bctce": ("cmu_dog", 3), "hat": ("dailydialog", 8)}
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
BASELINE = Path(__file__).with_name("torch_baseline.py")
HEADER = [
    "",
    "examples/s",
    "baseline",
    "ratio",
    "peak GB",
    "warm-up s",
    "of matrix rate",
    "padding",
    "input wait",
]
_SINGLE_REPLIES = 32
_PEAK_BYTES = 1 if sys.platform == "darwin" else 1024


class Side:
    """A process that has warmed up, and times a pass when it is asked to."""

    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process
        self.facts = self._read()

    def time(self) -> dict:
        print(file=self._process.stdin, flush=True)
        result = self._read()
        return result | {"rate": result["examples"] / result["seconds"]}

    def _read(self) -> dict:
        return json.loads(self._process.stdout.readline() or sys.exit("that command failed"))


@contextlib.contextmanager
def started(*command: object) -> Iterator[Side]:
    words = [str(word) for word in command]
    print(" ".join(words), file=sys.stderr)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=os.environ | ENVIRONMENT, **pipes) as process:
        yield Side(process)


def compare(paper: str, work: str, args: argparse.Namespace, workload: Path) -> Iterator[list[str]]:
    """Each chosen model of a paper against that paper's baseline; a beam against our greedy."""
    corpus, _, source = (args.corpus or PAPERS[paper][0]).partition("=")
    source = source or (str(args.corpora / ARCHIVES[corpus]) if args.corpora else "")
    batch, steps = (1, _SINGLE_REPLIES) if work == "reply" else (args.batch, PAPERS[paper][1])
    amount = f"--batch={batch}", f"--steps={math.ceil(steps * args.length)}"

    def ours(model: str, task: str = WORK[work], beam: int = 1):
        config = f"{model}:{corpus}" + (",small" if args.small else "")
        changes = {"data.source": source, "data.dir": args.data_dir, "decode.beam_size": beam}
        options = *amount, f"--stretch={args.stretch}", f"--changes={json.dumps(changes)}"
        return started(args.python, "-m", "benchmarks.ours", config, task, workload, *options)

    def theirs(variant: str):
        options = [
            f"--{key}={sizes[key]}" for key in ("width", "layers", "vocab", "max-document-tokens")
        ]
        options += [*amount, *VARIANTS[variant]]
        return started(args.torch_python, BASELINE, paper, WORK[work], workload, *options)

    def rate_of(variant: str) -> float:
        with theirs(variant) as side:
            return side.time()["rate"]

    with ours(paper, "workload") as side:
        sizes = side.facts
    variants = [name for name in args.variants if "compiled" not in name or paper == "bctce"]
    best = variants[0] if len(variants) == 1 or work == "beam" else max(variants, key=rate_of)
    with contextlib.nullcontext() if work == "beam" else theirs(best) as pytorch:
        for model in filter(args.models.__contains__, models_of(paper)):
            with (
                contextlib.nullcontext(pytorch) if pytorch else ours(model) as baseline,
                ours(model, beam=5 if work == "beam" else 1) as side,
            ):
                # Speed drifts, so the sides alternate.
                rounds = [(side.time(), baseline.time()) for _ in range(args.rounds)]
            name = f"{model} {work} / {f'PyTorch {best}' if pytorch else 'greedy'}"
            yield [name, *figures(rounds, side.facts, sizes["matrix_rate"])]


def figures(rounds: list[tuple[dict, dict]], facts: dict, matrix_rate: float) -> list[str]:
    ours, theirs = zip(*rounds, strict=True)
    ratios = [new["rate"] / old["rate"] for new, old in rounds]
    seconds = median(x["seconds"] for x in ours)
    waits = [x["waited"] / x["seconds"] for x in ours if "waited" in x]
    return [
        *(f"{median(x['rate'] for x in side):.1f}" for side in (ours, theirs)),
        f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        " / ".join(f"{side[-1]['peak'] * _PEAK_BYTES / 1e9:.1f}" for side in (ours, theirs)),
        f"{facts['warm_up']:.0f}",
        f"{facts['flops'] / seconds / matrix_rate:.0%} of {matrix_rate / 1e9:.0f} G"
        if "flops" in facts
        else "",
        f"{facts['padding']:.0%}" if "padding" in facts else "",
        f"{median(waits):.1%}" if waits else "",
    ]


def models_of(paper: str) -> list[str]:
    return [name for name in registry.find(registry.PAPERS, paper).rows if "," not in name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option, models = parser.add_argument, [model for paper in PAPERS for model in models_of(paper)]
    option("--models", nargs="+", choices=models, default=["bctce", "hat", "hran", "hred"])
    option("--work", nargs="+", choices=WORK, default=list(WORK))
    option("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    option("--rounds", type=int, default=3)
    option("--length", type=float, default=1, help="scales the batches in a round")
    option("--small", action="store_true", help="in place of the papers' sizes")
    option("--batch", type=int, default=64)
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
    args, rows = parser.parse_args(), [HEADER]
    with tempfile.TemporaryDirectory() as folder:
        for paper, work in itertools.product(PAPERS, args.work):
            if set(models_of(paper)) & set(args.models):
                for row in compare(paper, work, args, Path(folder, "workload.jsonl")):
                    print(*row, sep=" | ", file=sys.stderr)
                    rows.append(row)
    print(format_table(rows))


if __name__ == "__main__":
    main()
